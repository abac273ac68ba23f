import threading
import time

import pytest

from sc_umapx.core.backend.workers import Workers


@pytest.mark.parametrize("n_threads", [1, 3, 64])
@pytest.mark.parametrize("n_items", [0, 1, 17, 10_007])
def test_ranges_cover_every_item_once_and_in_order(n_threads, n_items):
    with Workers(n_threads) as workers:
        parts = workers.ranges(range, n_items, 5)
    assert [item for part in parts for item in part] == list(range(n_items))


def test_the_threads_asked_for_run_at_once_and_end_with_the_call():
    barrier, before = threading.Barrier(3, timeout=60), set(threading.enumerate())
    with Workers(3) as workers:
        threads = workers.map(lambda _: (barrier.wait(), threading.current_thread())[1], 9)
    assert len(set(threads)) == 3
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("in_caller", [True, False])
def test_an_exception_in_any_thread_stops_the_rest(in_caller):
    caller, failed, begun = threading.current_thread(), threading.Event(), []

    def task(number):
        begun.append(number)
        if (threading.current_thread() is caller) == in_caller:
            failed.set()
            raise ZeroDivisionError
        failed.wait(60)
        threading.Event().wait(0.01)

    with pytest.raises(ZeroDivisionError), Workers(2) as workers:
        workers.map(task, 1000)
    assert len(begun) < 500


def test_every_task_runs_once_when_threads_switch_inside_the_iterator(monkeypatch):
    class Unguarded:
        """Counts as `range` does without the GIL: another thread may come between reading and advancing."""

        def __init__(self, stop):
            self.at, self.stop = 0, stop

        def __iter__(self):
            return self

        def __next__(self):
            if (at := self.at) >= self.stop:
                raise StopIteration
            time.sleep(1e-4)
            self.at = at + 1
            return at

    monkeypatch.setattr("sc_umapx.core.backend.workers.range", Unguarded, raising=False)
    ran = []
    with Workers(4) as workers:
        workers.map(ran.append, 200)
    assert sorted(ran) == list(range(200))
