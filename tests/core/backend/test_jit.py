"""The cache of compiled kernels, and their checked mode, each in interpreters of their own."""

import shutil
from pathlib import Path

import pytest
from helpers import output_of, python

from sc_umapx import core

CALLER = """
from .callee import answer
from .backend.jit import kernel

@kernel
def ask():
    return answer()
"""
CALLEE = """
from .backend.jit import inline

@inline
def answer():
    return {}
"""


@pytest.fixture
def install(tmp_path):
    """A package of one kernel that inlines code from another file, and a way to call it afresh."""
    package = tmp_path / "toy"
    (package / "backend").mkdir(parents=True)
    shutil.copy(Path(core.__file__).parent / "backend" / "jit.py", package / "backend")
    (package / "caller.py").write_text(CALLER)
    (package / "callee.py").write_text(CALLEE.format(1))

    def ask():
        code = "from toy.caller import ask; print(ask(), len(ask.stats.cache_hits))"
        process = python(code, PYTHONPATH=str(tmp_path), NUMBA_CACHE_DIR="", PYTHONDONTWRITEBYTECODE="1")
        answer, n_hits = output_of(process).split()
        return int(answer), "cached" if int(n_hits) else "compiled"

    return package, ask


def test_an_upgrade_never_runs_the_old_kernel(install):
    package, ask = install
    assert ask() == (1, "compiled")
    (code,) = package.rglob("*.nbc")
    old_code = code.read_bytes()
    (package / "callee.py").write_text(CALLEE.format(2))
    assert ask() == (2, "compiled")
    code.write_bytes(old_code)  # as if the disk had filled between writing the index and the code
    assert ask() == (2, "compiled")


def test_a_damaged_cache_is_compiled_again_and_mended(install):
    package, ask = install
    ask()
    (index,), (code,) = package.rglob("*.nbi"), package.rglob("*.nbc")
    index.write_bytes(index.read_bytes()[:-20])
    assert ask() == (1, "compiled")
    # Damage within the machine code leaves the file readable.
    damaged = bytearray(code.read_bytes())
    damaged[len(damaged) // 4] ^= 0xFF
    code.write_bytes(damaged)
    assert ask() == (1, "compiled")
    assert ask() == (1, "cached")


def test_the_checked_mode_catches_vector_accesses_out_of_bounds():
    code = """
        import numpy as np, pytest
        from core.backend import simd
        from core.backend.jit import kernel

        @kernel
        def touch(values, table, load_at, store_at):
            simd.store(values, store_at, simd.load(values, load_at) + simd.gather_points(values, table, 0, (0,)))

        values, table = np.zeros((20, 1), np.float32), np.arange(16, dtype=np.int32)
        touch(values, table + 4, 4, 4)
        for arguments in [(table, 5, 0), (table, -1, 0), (table, 0, 5), (table + 5, 0, 0), (table[1:], 0, 0)]:
            with pytest.raises(IndexError):
                touch(values, *arguments)
        print("caught")
    """
    process = python(code, NUMBA_BOUNDSCHECK="1", PYTHONPATH=str(Path(core.__file__).parents[1]))
    assert output_of(process) == "caught\n"
