"""Rounds of work that threads share without returning to Python between them.

Waking a thread takes as long as a small graph's whole epoch. So threads stay in the kernel and
claim the pieces of each round from a counter. They wait only for pieces that another thread is
working on, never for a thread: any number can join or leave, and one alone does everything.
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
# After so many looks, about 0.1 ms, the other thread has probably lost its core and is offered this one.
MAX_SPINS, NAP_SECONDS = 1 << 14, 2e-4
OVER, STALLED = -1, -2


def run_rounds(
    shift: Callable[[Offsets, int], int], n_pieces: int, per_shift: int, n_threads: int, workers: Workers
) -> None:
    """Have up to `n_threads` work off all pieces, in shifts that are short enough for Ctrl-C to be heard.

    `shift(counters, count)` does up to `count` pieces, and returns how many remain if it was STALLED.
    """
    counters = np.zeros(2, np.int64)

    def work(_: int) -> None:
        count = per_shift
        while count := shift(counters, count):
            time.sleep(NAP_SECONDS)

    workers.map(work, n_pieces // per_shift + n_threads, n_threads=n_threads)


@inline
def claim(counters: Offsets, per_round: int, n_pieces: int) -> int:
    """Return the number of the next piece, once all earlier rounds are finished; or OVER, or STALLED."""
    for _ in range(MAX_SPINS):
        piece = _load(counters, CLAIMED)
        if piece == n_pieces:
            return OVER
        if _load(counters, FINISHED) >= piece - piece % per_round and _step_from(counters, CLAIMED, piece):
            return piece
    return STALLED


@inline
def finish(counters: Offsets) -> None:
    """Count a piece as finished, which shows what it wrote to the other threads."""
    while not _step_from(counters, FINISHED, _load(counters, FINISHED)):
        pass


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])


@intrinsic  # type: ignore[untyped-decorator]
def _load(typing: Any, counters: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_address(context, builder, signature, args), "acquire", 8)

    return types.int64(counters, types.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def _step_from(typing: Any, counters: Any, at: Any, value: Any) -> Any:
    """Add one to a counter if it still has `value`, and return whether it had."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        following = builder.add(args[2], args[2].type(1))
        swap = builder.cmpxchg(_address(context, builder, signature, args), args[2], following, "seq_cst")
        return builder.extract_value(swap, 1)

    return types.boolean(counters, types.int64, types.int64), emit
