"""One seed gives the same bits, whatever the machine and whoever else is running."""

import multiprocessing
import platform
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from helpers import (
    N_APPROXIMATE,
    N_EXACT,
    blobs,
    both_searches,
    corrected_digest,
    digest,
    grown_digest,
    output_of,
    python,
)
from llvmlite import binding

import sc_umapx as ux

HAS_AVX2 = platform.machine() in {"x86_64", "AMD64"} and binding.get_host_cpu_features().get("avx2")
CASES = [
    (N_EXACT, "correlation", "spectral"),
    (N_EXACT, "euclidean", "pca"),
    (2001, "cosine", "random"),
    (N_APPROXIMATE, "euclidean", "multilevel"),
]


@both_searches
def test_n_jobs_changes_no_bit(monkeypatch, n_cells):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 64)
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    points = blobs(n_cells)[0]
    assert len({digest(points, n_jobs=n_jobs) for n_jobs in (1, 3, 64)}) == 1


def test_threads_change_no_bit_where_every_stage_is_split(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 64)
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    points = blobs(70_001, 7, 30)[0]
    assert digest(points, n_jobs=1) == digest(points, n_jobs=5)


@both_searches
def test_two_python_threads_may_run_at_once(n_cells):
    inputs = [blobs(n_cells, seed=seed)[0] for seed in range(2)]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(digest, inputs)) == [digest(points) for points in inputs]


@pytest.mark.skipif(platform.system() != "Linux", reason="forking is safe on Linux only")
@pytest.mark.filterwarnings("ignore:.*fork")
@both_searches
def test_a_fork_after_a_fit_can_fit_again(n_cells):
    points = blobs(n_cells)[0]
    expected = digest(points)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(digest, [points]).get(timeout=120) == expected


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """Runs on other machines, started together because each must compile."""
    folder = tmp_path_factory.mktemp("elsewhere")
    np.savez(folder / "points.npz", *(blobs(n_cells, 21, apart=2)[0] for n_cells, *_ in CASES))
    code = f"""
        import sys
        sys.path[:0] = sys.argv[2:]
        import helpers, numpy as np
        assert helpers.ux.__file__.startswith(tuple(sys.argv[2:]) or "")
        for points, (_, metric, start) in zip(np.load(sys.argv[1]).values(), {CASES}):
            print(helpers.digest(points, metric, init_pos=start))
        print(helpers.corrected_digest(points))
        print(helpers.grown_digest())
    """
    # A file where each folder would go stops even root, whom permissions do not.
    package = shutil.copytree(
        Path(ux.__file__).parent, folder / "site/sc_umapx", ignore=shutil.ignore_patterns("__pycache__")
    )
    for place in [*(init.with_name("__pycache__") for init in package.rglob("__init__.py")), folder / "home"]:
        place.touch()
    locked = {"HOME": str(folder / "home"), "XDG_CACHE_HOME": str(folder / "home"), "NUMBA_CACHE_DIR": ""}
    oldest = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    processes = {"locked": python(code, folder / "points.npz", package.parent, **locked, **oldest)}
    if HAS_AVX2:
        found = np.show_config(mode="dicts")["SIMD Extensions"].get("found", [])
        processes["haswell"] = python(
            code,
            folder / "points.npz",
            NUMBA_CPU_NAME="haswell",
            NUMBA_CPU_FEATURES="+avx2,+fma",
            NPY_DISABLE_CPU_FEATURES=" ".join(name for name in found if "512" in name or "V4" in name),
            OPENBLAS_CORETYPE="Haswell",
        )
    yield processes
    for process in processes.values():
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def here():
    layouts = [digest(blobs(n_cells, 21, apart=2)[0], metric, init_pos=start) for n_cells, metric, start in CASES]
    return [*layouts, corrected_digest(blobs(CASES[-1][0], 21, apart=2)[0]), grown_digest()]


@pytest.mark.skipif(not HAS_AVX2, reason="this CPU cannot run AVX2 code")
def test_an_avx2_cpu_gives_the_same_bits(elsewhere, here):
    assert output_of(elsewhere["haswell"]).split() == here


def test_a_read_only_install_and_home_on_the_oldest_cpu_give_the_same_bits(elsewhere, here):
    assert output_of(elsewhere["locked"]).split() == here
