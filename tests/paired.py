"""Cells with two views, each of which sees only part of what tells their types apart."""

import numpy as np
from anndata import AnnData
from helpers import cells

VIEWS = ["X_pca", "X_protein"]


def paired(n_cells=603, n_proteins=6, seed=0):
    """Return cells of six types. RNA confuses types 0 and 1, and protein confuses 2 and 3."""
    rng = np.random.default_rng(seed)
    types = rng.integers(6, size=n_cells)
    rna = 4 * np.eye(6, 12)[[0, 0, 2, 3, 4, 5]][types] * 2 + rng.normal(size=(n_cells, 12))
    angles = 2 * np.pi / 5 * np.array([0, 1, 2, 2, 3, 4])[:, None] + np.arange(n_proteins) * np.pi / 2
    protein = 7 * np.cos(angles)[types] + rng.normal(size=(n_cells, n_proteins))
    adata = cells(rna.astype(np.float32), types)
    adata.obsm["X_protein"] = protein.astype(np.float32)
    return adata


def as_mudata(adata, protein_rows=slice(None)):
    """Return the two views as modalities, protein first and with the given cells."""
    from mudata import MuData

    rna = AnnData(np.ones((adata.n_obs, 60), np.float32), adata.obs.copy(), obsm={"X_pca": adata.obsm["X_pca"]})
    protein = AnnData(adata.obsm["X_protein"], adata.obs[[]])[protein_rows].copy()
    protein.var_names = [f"CD{number}" for number in range(protein.n_vars)]
    return MuData({"prot": protein, "rna": rna})


def edge_purity(data, types=None, rows=slice(None), key="distances"):
    """Return the share of some cells' stored neighbors that are of their own type."""
    types = np.asarray(data.obs["cell_type"] if types is None else types)
    sources, targets = data.obsp[key][rows].tocoo().coords
    return (types[rows][sources] == types[targets]).mean()


def record(data, key="neighbors"):
    return data.uns[key]["sc_umapx"]


def assert_sound(data, k=14):
    """Check what scanpy and its readers need of a graph."""
    weights, distances = data.obsp["connectivities"], data.obsp["distances"]
    assert weights.dtype == np.float32
    assert (weights != weights.T).nnz == 0
    assert 0 < weights.data.min() <= weights.data.max() <= 1
    assert not weights.diagonal().any()
    assert (np.diff(distances.indptr) == k).all()
    indices, lengths = distances.indices.reshape(-1, k), distances.data.reshape(-1, k)
    assert (np.diff(np.sort(indices), axis=1) > 0).all()
    assert (indices != np.arange(data.n_obs)[:, None]).all()
    assert np.isfinite(lengths).all()
    assert (np.diff(lengths, axis=1, prepend=0) >= 0).all()


def shared_edges(one, other):
    """Return the share of the stored entries of one matrix that the other has too."""
    mine, theirs = (set(zip(*matrix.tocoo().coords, strict=True)) for matrix in (one, other))
    return len(mine & theirs) / len(mine)
