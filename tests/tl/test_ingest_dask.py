import os

import anndata as ad
import numpy as np
import pytest
from helpers import N_APPROXIMATE, blobs, cells
from mapped import ingested, results, split

import sc_umapx as ux
from sc_umapx._adata import blocks

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.filterwarnings("ignore:.*[Zz]arr")


@pytest.fixture(scope="module")
def expected():
    reference, points, _ = split(N_APPROXIMATE, 4000)
    return reference, points, results(ingested(points, reference))


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "MAX_BLOCK_ROWS", 500)


def test_a_lazily_read_store_is_mapped_and_sketched_like_cells_in_memory(expected, tmp_path):
    pytest.importorskip("xarray")
    reference, points, in_memory = expected
    cells(da.from_array(points, (777, 4))).write_zarr(tmp_path / "query.zarr")
    reference.write_zarr(tmp_path / "reference.zarr")
    query, lazy = (ad.experimental.read_lazy(tmp_path / f"{name}.zarr") for name in ("query", "reference"))
    ux.tl.ingest(query, lazy, "cell_type")
    assert results(query) == in_memory
    ux.tl.umap(query, sketch=300)
    np.testing.assert_array_equal(
        query.obsm["X_umap"], ux.tl.umap(cells(points), sketch=300, copy=True).obsm["X_umap"]
    )
    assert isinstance(query.obsm["X_pca"], da.Array)


def test_a_joint_reference_takes_a_lazy_view_beside_a_plain_one():
    points, types = blobs(2000)
    adata = cells(points[:, :5], types)
    adata.obsm["X_protein"] = np.where(np.arange(2000)[:, None] % 3, points[:, 5:], np.nan)
    reference, query = adata[:400].copy(), adata[400:].copy()
    ux.pp.neighbors(reference, use=["X_pca", "X_protein"])
    ux.tl.umap(reference, maxiter=20)
    in_memory = results(ux.tl.ingest(query, reference, "cell_type", copy=True))
    query.obsm["X_pca"] = da.from_array(query.obsm["X_pca"], 300)
    assert results(ux.tl.ingest(query, reference, "cell_type", copy=True)) == in_memory


def test_a_bad_block_is_reported_by_its_row(expected):
    points = expected[1].copy()
    points[3210, 4] = np.inf
    query = cells(da.from_array(points, 900))
    with pytest.raises(ValueError, match="first in row 3210"):
        ux.tl.ingest(query, expected[0])
    assert "X_umap" not in query.obsm


def test_a_cluster_gives_the_same_bits_even_if_a_worker_dies(expected, tmp_path):
    reference, points, in_memory = expected
    died = tmp_path / "died"

    def die_once(block, block_id=None):
        if block_id[0] == 4 and not died.exists():
            died.touch()
            os._exit(1)
        return block

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options, silence_logs=50) as cluster, distributed.Client(cluster) as client:
        lazy = da.from_array(points, (500, -1))
        with distributed.get_task_stream(client) as stream:
            assert results(ingested(lazy, reference)) == in_memory
        assert sum("_run-" in str(task["key"]) for task in stream.data) == 2 * 8  # to sample, and to map
        arrivals = client.run(
            lambda dask_worker: sum(
                "Runner" in str(key) for sent in dask_worker.transfer_incoming_log for key in sent["keys"]
            )
        )
        assert sum(arrivals.values()) <= 2  # in each pass, the other worker has it from the scheduler
        assert results(ingested(lazy.map_blocks(die_once, meta=points[:0]), reference)) == in_memory
    assert died.exists()
