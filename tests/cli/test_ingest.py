from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata import AnnData
from files import LAYOUTS, contents, differences, read, run, slots, study, write
from paired import as_mudata, paired
from scipy import sparse

import sc_umapx as ux

pytestmark = pytest.mark.filterwarnings("ignore::anndata.OldFormatWarning", "ignore:The query's own")


@pytest.fixture
def atlas():
    ux.tl.umap(atlas := study())
    atlas.obs["is_deep"], atlas.obs["note"] = (
        atlas.obs["depth"] > 0.5,
        np.where(atlas.obs["depth"] > 0.5, "=x", "y"),
    )
    atlas.obs["cell_type"] = atlas.obs["cell_type"].cat.rename_categories(["T", "B", "NK", "-"])
    atlas.uns["cell_type_colors"] = ["red", "green", "blue", "black"]
    write(atlas, "atlas.h5ad")
    return read("atlas.h5ad")


@pytest.mark.parametrize("name", LAYOUTS)
def test_labels_reach_a_query_of_any_layout(atlas, name):
    LAYOUTS[name](study(), name)
    before, expected, columns = contents(), read(name), ["cell_type", "depth", "note", "is_deep"]
    options = "--reference atlas.h5ad " + " ".join(f"--obs {column}" for column in columns)
    assert run(f"ingest {name} -o once_{name} {options}") == 0
    ux.tl.ingest(expected, atlas, columns)
    assert slots(read(f"once_{name}")) == slots(expected)
    assert before.items() <= contents().items()
    # A second mapping knows the columns of the first, and replaces them.
    assert run(f"ingest once_{name} -o twice_{name} {options} --min-confidence 0.7") == 0
    ux.tl.ingest(expected, atlas, columns, min_confidence=0.7)
    assert expected.obs["is_deep"].hasnans
    assert read(f"twice_{name}").obs.astype(str).equals(expected.obs.astype(str))


def test_only_the_mappings_slots_differ(atlas):
    assert run("ingest in.h5ad -o out.h5ad --reference atlas.h5ad --obs is_deep") == 0
    columns = {"obs", "obs/is_deep", "obs/is_deep_confidence", "obs/umap_novelty"}
    assert differences("in.h5ad", "out.h5ad") == columns | {"obsm/X_umap", "uns/umap"}


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize(("option", "arguments"), [("", {}), ("--layer counts", {"layer": "counts"})])
def test_genes_on_disk_are_projected_as_in_memory(suffix, kind, option, arguments):
    rng = np.random.default_rng(0)
    types, levels = rng.integers(4, size=700), rng.gamma(0.4, 2, 200) * rng.gamma(2, 0.5, (4, 200))
    counts = rng.poisson(levels[types]).astype(np.float32)
    adata = AnnData(counts.copy(), pd.DataFrame({"type": pd.Categorical(types)}, np.arange(700).astype(str)))
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    adata.X, adata.layers["counts"] = kind(adata.X), kind(counts)
    reference, query = adata[:500].copy(), adata[500:].copy()
    sc.pp.pca(reference, 10)
    ux.tl.umap(reference)
    write(reference, f"atlas{suffix}")
    write(query, f"query{suffix}")
    assert run(f"ingest query{suffix} -o new{suffix} --reference atlas{suffix} --obs type {option}") == 0
    ux.tl.ingest(query, reference, "type", **arguments)
    assert slots(read(f"new{suffix}")) == slots(query)
    assert (query.obs["type"] == types[500:]).mean() > 0.95


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ("--batch sample", {"batch": "sample"}),
        ("--no-correct", {"correct": False}),
        ("--use X_other", {"use": "X_other"}),
        ("--basis sketched", {"basis": "sketched"}),
    ],
)
def test_every_option_reaches_the_function(atlas, options, arguments):
    ux.tl.umap(atlas, sketch=200, out="X_sketched")
    query = study()
    query.obs["sample"] = pd.Categorical(np.arange(query.n_obs) % 2)
    query.obsm["X_pca"] = query.obsm["X_pca"] + 2 + 2 * (np.arange(query.n_obs) % 2)[:, None]
    write(atlas, "atlas.zarr")
    write(query, "in.h5ad")
    assert run(f"ingest in.h5ad -o out.h5ad --reference atlas.zarr {options}") == 0
    assert slots(read("out.h5ad")) == slots(ux.tl.ingest(query, atlas, **arguments, copy=True))
    assert slots(read("out.h5ad")) != slots(ux.tl.ingest(query, atlas, copy=True))


def test_modalities_are_mapped_together():
    ux.tl.umap(reference := as_mudata(paired()))
    write(reference, "atlas.h5mu")
    write(as_mudata(paired(151, seed=1), slice(20, None)), "in.h5mu")
    assert run("ingest in.h5mu -o out.h5mu --reference atlas.h5mu --obs rna:cell_type") == 0
    ux.tl.ingest(expected := read("in.h5mu"), reference, "rna:cell_type")
    assert slots(read("out.h5mu")) == slots(expected)


def test_a_csv_has_the_labels_as_text_and_a_plot_shows_them(atlas):
    assert run("ingest in.h5ad -o out.csv --reference atlas.h5ad --obs note --plot umap.svg --color note") == 0
    table, expected = pd.read_csv("out.csv"), ux.tl.ingest(study(), atlas, "note", copy=True)
    assert list(table) == ["Barcode", "UMAP_1", "UMAP_2", "note", "note_confidence", "umap_novelty"]
    assert list(table["note"]) == [{"=x": "'=x", "y": "y"}[label] for label in expected.obs["note"]]
    assert "<!-- =x -->" in Path("umap.svg").read_text()
