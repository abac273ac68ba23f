"""How kernels are compiled and cached."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath, so that every CPU rounds alike. No runtime, so kernels cannot allocate: that spares
# them reference counting and halves the time to compile.
OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


@cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


@cache
def _announce_compiling() -> None:
    logging.getLogger("sc_umapx").warning("sc_umapx is compiling for this CPU. Later runs reuse the result.")


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """numba's cache, but never stale and never fatal.

    numba watches only the file that defines a kernel, not those whose code it inlines.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _source_digest()

    def _index_key(self, sig: Any, codegen: Any) -> tuple[Any, ...]:
        return (*super()._index_key(sig, codegen), numba.config.BOUNDSCHECK)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            compiled = super().load_overload(sig, target_context)
        except Exception:  # unpickling a damaged file can raise anything
            compiled = None
            with suppress(OSError):
                self.flush()
        if compiled is None:
            _announce_compiling()
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, on first use, and keep the result on disk."""
    dispatcher = numba.njit(**OPTIONS)(function)
    with suppress(RuntimeError):  # raised where no folder is writable
        dispatcher._cache = _KernelCache(function)
    return cast("Function", dispatcher)


def inline(function: Function) -> Function:
    """Compile a function that only kernels call, into its callers."""
    return cast("Function", numba.njit(**OPTIONS, forceinline=True, no_cpython_wrapper=True)(function))
