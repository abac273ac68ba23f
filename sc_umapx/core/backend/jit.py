"""How kernels are compiled and cached."""

import hashlib
import logging
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

# Without fastmath, every CPU rounds alike. Without numba's runtime (`_nrt`), kernels cannot allocate,
# which spares them reference counting and halves the time to compile.
OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


@cache
def _source_digest() -> str:
    """Return a digest of the core, which holds all that kernels inline."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


@cache
def _announce_compiling() -> None:
    logging.getLogger("sc_umapx").warning("sc_umapx is compiling for this CPU. Later runs reuse the result.")


class _ChecksummedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Cache files that store their key and source stamp with the machine code, under a checksum.

    numba writes its index first and reuses the names of the files that it points at. After a full
    disk, or two kinds of CPU at once on a shared home folder, the index can point at the wrong code.
    """

    def save(self, key: Any, data: Any) -> None:
        payload = self._dump((self._version, self._source_stamp, key, data))
        super().save(key, (hashlib.sha256(payload).digest(), payload))

    def load(self, key: Any) -> Any:
        checksum, payload = super().load(key) or (None, b"")
        if checksum != hashlib.sha256(payload).digest():
            return None
        *origin, data = pickle.loads(payload)
        return data if origin == [self._version, self._source_stamp, key] else None


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """numba's cache, but any edit to the core invalidates it, and a damaged file only causes a recompile.

    numba watches only the file that defines a kernel, not those whose code it inlines.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = (_source_digest(), self._impl.locator.get_source_stamp())
        self._cache_file = _ChecksummedFiles(self._cache_path, self._impl.filename_base, stamp)

    def _index_key(self, sig: Any, codegen: Any) -> tuple[Any, ...]:
        return (*super()._index_key(sig, codegen), numba.config.BOUNDSCHECK)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            # The public method first sets up the compiler and its runtime, which takes a third of a second.
            compiled = self._load_overload(sig, target_context)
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


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, on first use, and keep the result on disk."""
    dispatcher = numba.njit(**OPTIONS)(function)
    with suppress(RuntimeError):  # raised where no folder is writable
        dispatcher._cache = _KernelCache(function)
    return cast("Function", dispatcher)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call, into its callers.

    numba compiles another copy for a literal argument, so callers start their counters at `np.int64(0)`.
    """
    return cast("Function", numba.njit(**OPTIONS, forceinline=True, no_cpython_wrapper=True)(function))
