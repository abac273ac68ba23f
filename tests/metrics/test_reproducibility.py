import numpy as np
import pandas as pd
import pytest
from helpers import as_bytes
from scipy.spatial import procrustes

import sc_umapx as ux


def test_subsamples_of_clear_clusters_give_the_same_picture(adata):
    before, table = as_bytes(adata), ux.metrics.reproducibility(adata, sizes=[200, 1.0], n_repeats=2)
    assert as_bytes(adata) == before
    assert table[["n_cells", "repeat"]].to_numpy().tolist() == [[200, 0], [200, 1], [403, 0], [403, 1]]
    assert table["procrustes_correlation"].between(0.85, 0.9999).all()
    assert table["procrustes_correlation"].is_unique
    pd.testing.assert_frame_equal(
        table, ux.metrics.reproducibility(adata, sizes=[200, 1.0], n_repeats=2, n_jobs=1)
    )


def test_the_scores_follow_their_definitions(adata):
    full = adata.obsm["flat"] = adata.obsm["X_pca"][:, :2]
    table = ux.metrics.reproducibility(adata, "flat", sizes=1, n_repeats=1, embed=lambda x: x[:, 1:3])
    other = adata.obsm["X_pca"][:, 1:3]
    becht = np.mean([abs(np.corrcoef(full[:, axis], other[:, axis])[0, 1]) for axis in range(2)])
    assert table["coordinate_correlation"][0] == pytest.approx(becht)
    assert table["procrustes_correlation"][0] == pytest.approx(np.sqrt(1 - procrustes(full, other)[2]))


def test_only_bechts_score_minds_a_rotation(adata):
    adata.obsm["flat"] = adata.obsm["X_pca"][:, :2]
    mirrored, turned = (
        ux.metrics.reproducibility(adata, "flat", sizes=0.5, embed=lambda x, by=by: x[:, :2] @ by).mean()[2:]
        for by in ([[-3, 0], [0, 3]], [[1, 1], [-1, 1]])
    )
    np.testing.assert_allclose(mirrored, 1, rtol=1e-6)
    np.testing.assert_allclose(turned[1:], 1, rtol=1e-6)
    assert turned["coordinate_correlation"] < 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sizes": 500}, "`sizes` asks for 500 cells"),
        ({"sizes": 0.001}, "`sizes` asks for 0 cells"),
        ({"basis": "pca"}, "Pass the function that made it as `embed`"),
        ({"embed": lambda x: x}, "`embed` returned the shape"),
    ],
)
def test_what_cannot_be_repeated_is_refused(adata, arguments, message):
    with pytest.raises(ValueError, match=message):
        ux.metrics.reproducibility(adata, **arguments)
