"""A barrier between rounds of work, which threads pass without returning to Python.

Waking a thread takes as long as a small graph's whole epoch. So threads stay in the kernel and claim
the pieces of each round from a counter. The barrier counts finished pieces, not threads, so any
number of threads can join or leave, and a single one can do all the work.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from ..arrays import Offsets
from .jit import inline
from .workers import Workers

CLAIMED, FINISHED = 0, 1
# After this many spins, about 0.1 ms, a thread sleeps: the one it waits for has probably lost its core.
MAX_SPINS, SLEEP_SECONDS = 1 << 14, 2e-4
OVER, STALLED = -1, -2


def run_rounds(
    run_batch: Callable[[Offsets, int], int], n_pieces: int, batch_size: int, n_threads: int, workers: Workers
) -> None:
    """Do all pieces on up to `n_threads`, in batches that are short enough for Ctrl-C to take effect.

    `run_batch(counters, count)` does up to `count` pieces, and returns how many remain if it was STALLED.
    """
    counters = np.zeros(2, np.int64)

    def work(_: int) -> None:
        count = batch_size
        while count := run_batch(counters, count):
            time.sleep(SLEEP_SECONDS)

    workers.map(work, n_pieces // batch_size + n_threads, n_threads=n_threads)


@inline
def claim(counters: Offsets, per_round: int, n_pieces: int) -> int:
    """Return the number of the next piece, once all earlier rounds are finished; or OVER, or STALLED."""
    for _ in range(MAX_SPINS):
        piece = _load(counters, CLAIMED)
        if piece == n_pieces:
            return OVER
        if _load(counters, FINISHED) >= piece - piece % per_round and _increment_if(counters, CLAIMED, piece):
            return piece
    return STALLED


@inline
def finish(counters: Offsets) -> None:
    """Count a piece as finished, which makes its writes visible to the other threads."""
    while not _increment_if(counters, FINISHED, _load(counters, FINISHED)):
        pass


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])


@intrinsic  # type: ignore[untyped-decorator]
def _load(typing: Any, counters: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_address(context, builder, signature, args), "acquire", 8)

    return types.int64(counters, types.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def _increment_if(typing: Any, counters: Any, at: Any, value: Any) -> Any:
    """Add one to a counter if it still has `value`, and return whether it had."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        following = builder.add(args[2], args[2].type(1))
        swap = builder.cmpxchg(_address(context, builder, signature, args), args[2], following, "seq_cst")
        return builder.extract_value(swap, 1)

    return types.boolean(counters, types.int64, types.int64), emit
