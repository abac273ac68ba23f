import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import as_bytes
from mapped import ingested, split

import sc_umapx as ux


@pytest.fixture(scope="module")
def pair():
    reference, points, _ = split()
    reference.obs["cell_type"] = reference.obs["cell_type"].cat.rename_categories(["_a", "$b$", "c", "d"])
    yield ingested(points, reference), reference
    plt.close("all")


def test_each_panel_has_the_query_over_the_reference(pair):
    before = [as_bytes(data) for data in pair]
    axes = ux.pl.query(*pair, color=["cell_type", "umap_novelty"], show=False)
    for ax in axes:
        for dots, data in zip(ax.collections[:2], pair[::-1], strict=True):
            np.testing.assert_array_equal(np.sort(dots.get_offsets(), 0), np.sort(data.obsm["X_umap"], 0))
    assert [text.get_text() for text in axes[0].get_legend().get_texts()] == ["_a", "$b$", "c", "d"]
    assert [as_bytes(data) for data in pair] == before


def test_without_a_colour_the_query_still_stands_out(pair):
    below, above = ux.pl.query(*pair, show=False).collections[:2]
    assert above.get_facecolor()[0, :3].mean() < 0.5 < below.get_facecolor()[0, :3].mean()


def test_maps_of_different_dimensions_are_refused(pair):
    with pytest.raises(ValueError, match="reference_basis"):
        ux.pl.query(*pair, reference_basis="pca")
