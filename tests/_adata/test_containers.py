"""The same numbers give the same result, whatever holds them."""

import tracemalloc
import warnings
from functools import cache

import anndata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from helpers import N_EXACT, as_bytes, blobs, both_searches, cells, embedded, refused
from scipy import sparse

import sc_umapx as ux


def counts(n_cells):
    """Return values that every dtype holds exactly, some of them zero."""
    return np.clip(np.rint(4 * blobs(n_cells, apart=3)[0] + 20), 0, 127)


def results(adata):
    ux.tl.umap(adata, maxiter=12)
    return as_bytes(adata.obsm["X_umap"]), as_bytes(adata.obsp)


@cache
def expected(n_cells):
    return results(cells(counts(n_cells)))


def read_only(points):
    points.flags.writeable = False
    return points


def with_wide_indices(points):
    matrix = sparse.csr_matrix(points)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def unsorted_and_repeated(points):
    n_cells, width = points.shape
    columns = np.tile(np.arange(width)[::-1], 2 * n_cells)
    return sparse.csr_matrix(
        (np.tile(points[:, ::-1] / 2, 2).ravel(), columns, 2 * width * np.arange(n_cells + 1))
    )


def frame(points):
    return pd.DataFrame(points, index=np.arange(len(points)).astype(str))


CONTAINERS = {
    **{name: lambda points, name=name: points.astype(name) for name in ("f8", "f2", "i8", "i1", "u2", ">f4")},
    "Fortran order": np.asfortranarray,
    "strided": lambda points: np.repeat(points, 2, axis=1)[:, ::2],
    "read-only": read_only,
    "np.matrix": np.asmatrix,
    "masked": np.ma.masked_invalid,
    "DataFrame": frame,
    "mixed DataFrame": lambda points: frame(points).astype({0: "Int64", 1: "uint8", 2: "Float64"}),
    "csr_matrix": sparse.csr_matrix,
    "csr_array": sparse.csr_array,
    "csc of integers": lambda points: sparse.csc_matrix(points.astype(int)),
    "64-bit indices": with_wide_indices,
    "unsorted and repeated": unsorted_and_repeated,
}


@both_searches
@pytest.mark.filterwarnings("ignore:.*matrix")
@pytest.mark.parametrize("container", CONTAINERS)
def test_any_container_gives_the_plain_arrays_result_and_is_untouched(n_cells, container):
    values = CONTAINERS[container](counts(n_cells))
    before, adata = as_bytes(values), cells(values)
    assert results(adata) == expected(n_cells)
    assert as_bytes(values) == before


@pytest.mark.parametrize("form", ["coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_sparse_formats_that_anndata_does_not_store_are_read_as_arguments(form):
    start = counts(N_EXACT)[:, :2]
    given = embedded(counts(N_EXACT), init_pos=sparse.csr_array(start).asformat(form))
    np.testing.assert_array_equal(given, embedded(counts(N_EXACT), init_pos=start))


@both_searches
@pytest.mark.filterwarnings("ignore:Observation names are not unique")
def test_duplicate_cell_names_change_nothing(n_cells):
    adata = AnnData(counts(n_cells), obs=pd.DataFrame(index=["cell"] * n_cells))
    assert results(adata) == expected(n_cells)
    assert set(adata.obs_names) == {"cell"}


@pytest.mark.parametrize(
    ("values", "error", "match"),
    [
        (frame(counts(50)).assign(donor="a"), TypeError, r"not numbers: \['donor'\]"),
        (counts(50).astype(complex), TypeError, "not real numbers"),
        (counts(50).astype(str), TypeError, "not real numbers"),
        (np.ones((50, 2, 2)), ValueError, "has shape"),
        (np.ones((50, 0)), ValueError, "at least one feature"),
        (np.ma.masked_equal(counts(50), 20), ValueError, "NaN"),
        (frame(counts(50)).astype("Int64").replace(20, pd.NA), ValueError, "NaN"),
    ],
)
def test_what_is_no_matrix_of_numbers_is_refused(values, error, match):
    adata = cells(values)
    with refused(adata, error, rf"obsm\['X_pca'\]`.*{match}"):
        ux.pp.neighbors(adata)


def test_a_lazy_array_that_cannot_fit_is_refused_before_it_is_loaded():
    array = pytest.importorskip("dask.array")
    adata = cells(array.zeros((100, 10**12), chunks=(100, 10**11)))
    with pytest.raises(MemoryError, match=r"Loading `obsm\['X_pca'\]` needs about 800,000.0 GB"):
        ux.pp.neighbors(adata)


@pytest.fixture
def wide():
    """Cells whose `X` is far larger than all that their UMAP takes."""
    expected(N_EXACT)  # compiling allocates too
    return AnnData(np.ones((N_EXACT, 20_000), np.float32), obsm={"X_pca": counts(N_EXACT)})


def backed(adata, folder):
    with anndata.settings.override(allow_write_nullable_strings=True):
        adata.write_h5ad(folder / "cells.h5ad")
    return anndata.read_h5ad(folder / "cells.h5ad", backed="r")


@pytest.mark.parametrize("is_backed", [False, True])
def test_x_is_neither_copied_nor_read_beside_a_pca(wide, tmp_path, is_backed):
    adata = backed(wide, tmp_path) if is_backed else wide
    tracemalloc.start()
    try:
        assert results(adata) == expected(N_EXACT)
        assert tracemalloc.get_traced_memory()[1] < 4 * N_EXACT * 20_000 / 4
    finally:
        tracemalloc.stop()
    assert adata.isbacked == is_backed


@both_searches
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_a_few_markers_are_read_from_a_backed_file(tmp_path, n_cells, container):
    assert results(backed(AnnData(container(counts(n_cells))), tmp_path)) == expected(n_cells)


def test_a_view_works_says_how_to_spare_x_and_leaves_its_parent_alone():
    parent = AnnData(np.ones((2 * N_EXACT, 60)), obsm={"X_pca": np.repeat(counts(N_EXACT), 2, axis=0)})
    before, view = as_bytes(parent), parent[::2]
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert results(view) == expected(N_EXACT)
    assert ["AnnData(obs=adata.obs, obsm=dict(adata.obsm))" in str(each.message) for each in caught] == [True]
    assert as_bytes(parent) == before


@pytest.mark.parametrize("function", [ux.pp.neighbors, ux.tl.umap])
def test_a_view_of_a_backed_file_is_refused_with_a_remedy_that_works(wide, tmp_path, function):
    adata = backed(wide[:, :60].copy(), tmp_path)
    with pytest.raises(ValueError, match=r"has no copy.*to_memory"):
        function(adata, copy=True)
    adata = adata[np.arange(N_EXACT)]
    with pytest.raises(ValueError, match=r"view of a backed.*AnnData\(obs=adata.obs, obsm=dict\(adata.obsm\)\)"):
        function(adata)
    assert results(AnnData(obs=adata.obs, obsm=dict(adata.obsm))) == expected(N_EXACT)


def test_a_backed_file_without_a_pca_says_what_to_do(tmp_path):
    with pytest.raises(KeyError, match=r"Run `sc\.pp\.pca`"):
        ux.tl.umap(backed(AnnData(blobs(n_features=60)[0]), tmp_path))
