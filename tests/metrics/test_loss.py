import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform
from scipy.special import rel_entr

import sc_umapx as ux
from sc_umapx.core.layout.geometry import Geometry
from sc_umapx.metrics import _loss


def brute_force(adata, a, b, distances=None):
    distances = pdist(adata.obsm["X_umap"]) if distances is None else distances
    p = squareform(adata.obsp["connectivities"].toarray(), checks=False).astype(np.float64)
    q = np.clip(1 / (1 + a * distances ** (2 * b)), 1e-12, 1 - 1e-12)
    return (rel_entr(p, q) + rel_entr(1 - p, 1 - q)).sum()


def test_the_loss_is_the_sum_over_all_pairs(adata):
    adata.obsm["X_umap"][:5] = adata.obsm["X_umap"][5]
    params, loss = adata.uns["umap"]["params"], ux.metrics.cross_entropy(adata)
    assert loss == pytest.approx(brute_force(adata, params["a"], params["b"]), rel=1e-6)
    assert loss.standard_error == 0
    assert ux.metrics.cross_entropy(adata, a=2, b=0.7) == pytest.approx(brute_force(adata, 2, 0.7), rel=1e-6)


@pytest.mark.parametrize("space", ["torus", "poincare"])
def test_a_curved_loss_takes_that_spaces_distance_and_scale(adata, space):
    points = adata.obsm["X_umap"] = adata.obsm["X_umap"] % 6 / (1 if space == "torus" else 9)
    adata.uns["umap"] = {"params": {"a": 1, "b": 1, "output_metric": space}, "sc_umapx": {"format": 1, "scale": 3}}
    distances = 3 * squareform(Geometry(space).distances(points[:, None], points), checks=False)
    assert ux.metrics.cross_entropy(adata) == pytest.approx(brute_force(adata, 1, 1, distances), rel=1e-5)


def test_the_sampled_loss_agrees_within_its_error(adata, monkeypatch):
    exact = ux.metrics.cross_entropy(adata)
    monkeypatch.setattr(_loss, "MAX_FULLY_SCORED_CELLS", 100)
    sampled = ux.metrics.cross_entropy(adata)
    assert abs(sampled - exact) < 4 * sampled.standard_error < 0.02 * exact


def test_a_missing_curve_or_graph_is_named(adata):
    with pytest.raises(ValueError, match="Pass `a` and `b`"):
        ux.metrics.cross_entropy(adata, "pca")
    with pytest.raises(ValueError, match="`a` must be between"):
        ux.metrics.cross_entropy(adata, a=-1, b=1)
    del (
        adata.obsp["connectivities"],
        adata.obsp["distances"],
        adata.uns["neighbors"],
        adata.uns["umap"]["sc_umapx"],
    )
    with pytest.raises(KeyError, match=r"Run `pp\.neighbors`"):
        ux.metrics.cross_entropy(adata)
