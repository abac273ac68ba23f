import numba
import numpy as np
import pytest

from sc_umapx.core.backend.barrier import OVER, STALLED, claim, finish, run_rounds
from sc_umapx.core.backend.workers import Workers


@numba.njit(nogil=True)
def add_up_the_last_round(table, counters, count):
    per_round = table.shape[1]
    for n_done in range(count):
        piece = claim(counters, per_round, table.size - per_round)
        if piece < 0:
            return 0 if piece == OVER else count - n_done
        row, column = divmod(piece, per_round)
        table[row + 1, column] += table[row].sum() % 1009 + column
        finish(counters)
    return 0


@numba.njit
def claimed(counters, per_round, n_pieces):
    return claim(counters, per_round, n_pieces)


@pytest.mark.parametrize("n_threads", [1, 2, 9])
@pytest.mark.parametrize("batch_size", [1, 7, 10**6])
def test_each_piece_runs_once_and_sees_the_whole_round_before(n_threads, batch_size):
    table, expected = np.zeros((2, 300, 41), np.int64)
    for row in range(299):
        expected[row + 1] = expected[row].sum() % 1009 + np.arange(41)
    with Workers(n_threads) as workers:
        run_rounds(lambda *batch: add_up_the_last_round(table, *batch), 299 * 41, batch_size, n_threads, workers)
    np.testing.assert_array_equal(table, expected)


def test_a_thread_that_has_to_wait_holds_no_piece():
    counters = np.zeros(2, np.int64)
    assert [claimed(counters, 2, 4) for _ in range(4)] == [0, 1, STALLED, STALLED]
    counters[1] = 2
    assert [claimed(counters, 2, 4) for _ in range(3)] == [2, 3, OVER]
