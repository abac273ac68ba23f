"""Threads for `nogil` kernels.

A plain pool that lives for one call survives forks and concurrent callers, which numba's threading
layers do not. Tasks write disjoint outputs, so scheduling cannot change a result.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from typing import Self

type Report = Callable[[str, float], None]

# More tasks than threads even out uneven rows; each task costs a turn at the interpreter lock.
TASKS_PER_THREAD = 2
# A task holds at most about this many grains of items, so that Ctrl-C takes effect soon.
MAX_GRAINS_PER_TASK = 64


class Workers:
    """`n_threads` threads, the calling one among them. `report` is called with a stage's progress."""

    def __init__(self, n_threads: int = 1, report: Report = lambda stage, done: None) -> None:
        self.n_threads = n_threads
        self.report = report
        self._pool = ThreadPoolExecutor(max(1, n_threads - 1), "sc_umapx")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def map[Result](
        self, task: Callable[[int], Result], n_tasks: int, stage: str | None = None, n_threads: int = 0
    ) -> list[Result]:
        """Return `task(0)`, `task(1)` and so on. An exception in any thread stops them all.

        A nonzero `n_threads` uses fewer threads than the pool has.
        """
        results: dict[int, Result] = {}
        waiting, lock = iter(range(n_tasks)), Lock()
        failed = False

        def claim() -> int | None:
            with lock:  # without the GIL, an iterator can give two threads the same item
                return None if failed else next(waiting, None)

        def work(reported_stage: str | None) -> None:
            nonlocal failed
            try:
                for number in iter(claim, None):
                    results[number] = task(number)
                    if reported_stage:
                        self.report(reported_stage, len(results) / n_tasks)
            except BaseException:
                failed = True
                raise

        helpers = [self._pool.submit(work, None) for _ in range(min(n_threads or self.n_threads, n_tasks) - 1)]
        work(stage)
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        return [results[number] for number in range(n_tasks)]

    def ranges[Result](
        self, task: Callable[[int, int], Result], n_items: int, grain: int, stage: str | None = None
    ) -> list[Result]:
        """Call `task(start, stop)` over all items, at least `grain` at a time.

        Where ranges end depends on the number of threads, so results must not depend on it.
        """
        wanted = max(self.n_threads * TASKS_PER_THREAD, n_items // (grain * MAX_GRAINS_PER_TASK))
        n_tasks = max(1, min(wanted, n_items // grain))
        return self.map(lambda i: task(n_items * i // n_tasks, n_items * (i + 1) // n_tasks), n_tasks, stage)
