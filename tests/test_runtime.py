"""Threads, memory, progress and interruption, as a caller sees them."""

import io
import os
import signal
import sys
import threading
from itertools import count

import joblib
import psutil
import pytest
from anndata import AnnData
from helpers import N_APPROXIMATE, as_bytes, blobs, both_searches, cells, neighbored, refused

import sc_umapx as ux
from sc_umapx import _runtime
from sc_umapx._adata.changes import Changes
from sc_umapx.core.backend.workers import Workers


@pytest.mark.parametrize(
    ("n_jobs", "slurm", "expected"),
    [
        (None, "", 8),
        (3, "", 3),
        (64, "", 8),
        (-2, "", 7),
        (-99, "", 1),
        (None, "4", 4),
        (64, "4", 4),
        (None, "?", 8),
    ],
)
def test_threads_stay_within_the_cpus_and_slurms_grant(monkeypatch, n_jobs, slurm, expected):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", slurm)
    assert _runtime.n_threads(n_jobs) == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no CPU affinity")
def test_an_affinity_of_one_cpu_starts_no_thread(monkeypatch):
    allowed, started, start = os.sched_getaffinity(0), [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: (started.append(thread), start(thread)))
    os.sched_setaffinity(0, {min(allowed)})
    try:
        ux.tl.umap(cells(blobs(N_APPROXIMATE)[0]), n_jobs=64, maxiter=6)
    finally:
        os.sched_setaffinity(0, allowed)
    assert not started


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job/step", "memory/job/memory.limit_in_bytes")],
)
def test_a_jobs_memory_limit_counts(monkeypatch, tmp_path, line, file):
    monkeypatch.setattr(_runtime, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(_runtime, "OWN_CGROUPS", tmp_path / "cgroup")
    assert _runtime.memory_limit() == psutil.virtual_memory().total
    (tmp_path / "cgroup").write_text(f"3:cpu,cpuacct:/\n{line}\n")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / file).write_text("1000000\n")
    assert _runtime.memory_limit() == 1_000_000


@pytest.mark.parametrize(("n_features", "k"), [(10, 15), (100, 5), (10, 100)])
def test_the_memory_formula_is_near_the_measured_peak(n_features, k):
    import tracemalloc

    points = blobs(20_000, n_features, 40)[0]
    ux.tl.umap(neighbored(points[:N_APPROXIMATE], 3), maxiter=1)  # compiling allocates too
    tracemalloc.start()
    try:
        ux.tl.umap(neighbored(points, k, n_jobs=1), maxiter=1, n_jobs=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0.4 < peak / _runtime.graph_bytes(len(points), k - 1, n_features) < 1.1


class Screen(io.StringIO):
    is_terminal = False

    def isatty(self):
        return self.is_terminal


@pytest.mark.parametrize(
    ("place", "is_long", "has_bar"),
    [("terminal", True, True), ("notebook", True, True), ("terminal", False, False), ("log", True, False)],
)
def test_a_bar_shows_only_for_long_work_that_someone_may_watch(monkeypatch, place, is_long, has_bar):
    adata, screen = neighbored(blobs()[0]), Screen()
    ux.tl.umap(adata)  # compiling says so
    screen.is_terminal = place == "terminal"
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(_runtime, "QUIET_SECONDS", 0 if is_long else 3600)
    if place == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", None)
    else:
        monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    ux.pp.neighbors(adata)
    ux.tl.umap(adata)
    if has_bar:
        assert "neighbors" in screen.getvalue()
        assert "layout" in screen.getvalue()
        assert "%|" in screen.getvalue()
    else:
        assert not screen.getvalue()


def overhear(monkeypatch, listener):
    """Have every pool's progress go to `listener`."""
    monkeypatch.setattr(_runtime, "Workers", lambda n_threads, _: Workers(n_threads, listener))


def test_progress_rises_in_small_steps_to_the_end_of_each_stage(monkeypatch):
    heard = {}
    overhear(monkeypatch, lambda stage, done: heard.setdefault(stage, []).append(done))
    ux.tl.umap(cells(blobs(N_APPROXIMATE)[0]), n_jobs=1)
    assert list(heard) == ["neighbors", "layout"]
    for steps in heard.values():
        assert steps == sorted(steps)
        assert len(steps) > 1
        assert steps[-1] == 1


@both_searches
@pytest.mark.parametrize("stage", ["neighbors", "layout"])
def test_ctrl_c_stops_at_the_next_step_and_leaves_nothing_behind(monkeypatch, n_cells, stage):
    heard, threads = count(), set(threading.enumerate())

    def press_ctrl_c(now, done):
        if now == stage and next(heard) == 0:
            signal.raise_signal(signal.SIGINT)

    overhear(monkeypatch, press_ctrl_c)
    adata, handler = cells(blobs(n_cells)[0]), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with refused(adata, KeyboardInterrupt, None):
            ux.tl.umap(adata)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert next(heard) == 1
    assert set(threading.enumerate()) <= threads


@pytest.mark.filterwarnings("ignore:.*X_pca.* is missing")
def test_a_failed_layout_leaves_neither_its_pca_nor_its_graph(monkeypatch):
    overhear(monkeypatch, lambda stage, done: 1 / (stage != "layout"))
    adata = AnnData(blobs(n_features=60)[0])
    with refused(adata, ZeroDivisionError, None):
        ux.tl.umap(adata)


def test_a_failure_while_writing_undoes_what_was_written():
    adata, changes = neighbored(blobs()[0]), Changes()
    before = as_bytes(adata)
    changes["uns", "new"], changes["uns", "neighbors"], changes["obsp", "distances"] = 1, {}, None
    changes["obsm", "too short"] = blobs(5)[0]
    with pytest.raises(ValueError, match="too short"):
        changes.commit(adata)
    assert as_bytes(adata) == before
