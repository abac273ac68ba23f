import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from files import POINTS, contents, differences, read, run, slots, study, write
from helpers import blobs, cells, neighbored
from paired import as_mudata, paired
from scipy import sparse

import sc_umapx as ux
from sc_umapx import _runtime
from sc_umapx.cli.drawing import colours
from sc_umapx.cli.reading import opened


def n_colours(path):
    pixels = plt.imread(path)[..., :3].reshape(-1, 3)
    return len(np.unique(np.round(3 * pixels[np.ptp(pixels, axis=1) > 0.3]), axis=0))


def test_embed_writes_only_its_output_and_says_nothing(capsys):
    before = contents()
    assert run("embed in.h5ad -o out.h5ad") == 0
    assert capsys.readouterr() == ("", "")
    assert contents() == before | {"out.h5ad": Path("out.h5ad").read_bytes()}
    assert slots(read("out.h5ad")) == slots(ux.tl.umap(study(), copy=True))


def test_every_option_reaches_the_functions():
    options = "--n-neighbors 8 --use-rep X_pca --n-pcs 6 --metric cosine --min-dist 0.1 --n-components 3 --seed 4"
    assert run(f"embed in.h5ad -o out.h5ad --n-jobs 1 {options}") == 0
    ux.pp.neighbors(expected := study(), 8, 6, use="X_pca", metric="cosine", rng=4)
    ux.tl.umap(expected, min_dist=0.1, n_components=3, rng=4)
    assert slots(read("out.h5ad")) == slots(expected)


@pytest.mark.parametrize("name", ["in.h5ad", "in.zarr"])
@pytest.mark.parametrize(
    ("views", "weights"),
    [
        (["X"], None),
        (["layers.counts"], None),
        (["table"], None),
        (["X_pca", "X_other"], None),
        (["obsm.X_other", "X", "cell_type"], [2, 1, 0.5]),
    ],
)
def test_views_are_read_wherever_they_lie(name, views, weights):
    write(expected := study(), name)
    options = [f"--use {view}" for view in views] + [f"--weight {weight}" for weight in weights or ()]
    assert run(f"embed {name} -o new_{name} {' '.join(options)}") == 0
    ux.pp.neighbors(expected, use=views, weights=weights)
    ux.tl.umap(expected)
    assert slots(read(f"new_{name}")) == slots(expected)
    # Now only the record names the views.
    assert run(f"embed new_{name} -o again_{name} --seed 1") == 0
    assert slots(read(f"again_{name}")) == slots(ux.tl.umap(expected, rng=1, copy=True))


@pytest.mark.parametrize(("options", "k"), [("", 7), ("--metric cosine", 15)])
def test_a_stored_graph_is_used_unless_a_graph_option_is_given(options, k):
    write(neighbored(POINTS, 7), "in.h5ad")
    assert run(f"embed in.h5ad -o out.h5ad {options}") == 0
    assert read("out.h5ad").uns["neighbors"]["params"]["n_neighbors"] == k


@pytest.mark.parametrize("views", [None, ["X_other"], ["X_pca", "X"]])
def test_a_sketch_needs_no_graph_of_all_cells(views):
    assert run("embed in.h5ad -o out.h5ad --sketch 150 " + " ".join(f"--use {view}" for view in views or ())) == 0
    assert slots(read("out.h5ad")) == slots(ux.tl.umap(study(), sketch=150, use=views, copy=True))
    assert differences("in.h5ad", "out.h5ad") == {
        "obs",
        "obs/umap_sketch",
        "obsm/X_umap",
        "uns/umap",
        "uns/sc_umapx",
    }


def test_a_missing_pca_is_computed_and_stored(capsys):
    del (expected := study()).obsm["X_pca"]
    expected.var["highly_variable"] = np.arange(60) > 3
    write(expected, "in.h5ad")
    assert run("embed in.h5ad -o out.h5ad") == 0
    assert capsys.readouterr().err.endswith("To use all 60 variables instead, pass --use X.\n")
    with pytest.warns(UserWarning, match="is missing"):
        ux.tl.umap(expected)
    assert slots(read("out.h5ad")) == slots(expected)


@pytest.mark.parametrize("name", ["in.h5mu", "in.zarr"])
@pytest.mark.parametrize("views", [None, ["rna:X_pca"], ["rna", "prot"]])
def test_modalities_are_embedded_together(name, views):
    write(as_mudata(paired(), slice(None, 40, -1)), name)
    assert run(f"embed {name} -o new_{name} " + " ".join(f"--use {view}" for view in views or ())) == 0
    expected = read(name)
    if views:
        ux.pp.neighbors(expected, use=views)
    ux.tl.umap(expected)
    write(expected, f"expected_{name}")
    assert slots(read(f"new_{name}")) == slots(read(f"expected_{name}"))
    assert not any(entry.startswith("mod") for entry in differences(name, f"new_{name}"))


def test_a_modalitys_missing_pca_is_stored_in_it():
    mdata = as_mudata(paired())
    mdata["rna"].X = blobs(mdata.n_obs, 60)[0]
    del mdata["rna"].obsm["X_pca"]
    write(mdata, "in.h5mu")
    assert run("embed in.h5mu -o out.h5mu") == 0
    in_modalities = {entry for entry in differences("in.h5mu", "out.h5mu") if entry.startswith("mod")}
    assert in_modalities == {"mod/rna/obsm/X_pca", "mod/rna/varm/PCs", "mod/rna/uns/pca"}


def test_a_csv_has_the_coordinates_by_barcode():
    assert run("embed in.h5ad -o umap.csv") == 0
    assert Path("umap.csv").read_text().startswith("Barcode,UMAP_1,UMAP_2\ncell0,")
    table, expected = pd.read_csv("umap.csv", index_col=0), ux.tl.umap(study(), copy=True)
    assert list(table.index) == list(expected.obs_names)
    np.testing.assert_array_equal(table.to_numpy(np.float32), expected.obsm["X_umap"])


def test_no_name_in_a_csv_is_a_formula(capsys):
    formulas, harmless = ["=1+1", "+a", "-b", "@c", "\td", "\re", " =f"], ["AAAC-1", 'a,"=b"', "a\n=b", "007"]
    adata = cells(POINTS)
    adata.obs_names = [*formulas, *harmless, *adata.obs_names[11:]]
    write(adata, "in.h5ad")
    assert run("embed in.h5ad -o umap.csv") == 0
    assert list(pd.read_csv("umap.csv")["Barcode"][:11]) == [*(f"'{name}" for name in formulas), *harmless]
    assert "7 names as formulas" in capsys.readouterr().err


def test_the_plot_is_coloured_and_takes_labels_as_text():
    assert run("embed in.h5ad -o out.h5ad --plot umap.png --color cell_type") == 0
    assert n_colours("umap.png") >= 4
    assert "cell_type_colors" not in read("out.h5ad").uns


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
@pytest.mark.parametrize("key", ["flag", "count", "note", "gene1", "umap_sketch"])
def test_any_column_or_gene_colours_the_plot(key):
    (adata := study()).raw = None
    adata.obs["flag"] = pd.array([True, False, None] * adata.n_obs, "boolean")[: adata.n_obs]
    adata.obs["count"] = pd.array([None, *range(1, adata.n_obs)], "Int64")
    adata.obs["note"] = pd.array(["a", "b", None] * adata.n_obs, "string")[: adata.n_obs]
    adata.var_names = ["gene1", *adata.var_names[1:]]
    write(adata, "in.h5ad", convert_strings_to_categoricals=False)
    assert run(f"embed in.h5ad -o out.h5ad --sketch 200 --plot umap.png --color {key}") == 0
    assert n_colours("umap.png") >= 2


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
@pytest.mark.parametrize("name", ["in.h5ad", "in.zarr"])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_each_gene_of_a_name_has_a_panel(name, kind):
    adata = study()
    adata.raw, values = None, adata.X
    adata.X, adata.var_names = kind(values), ["gene7", *adata.var_names[1:]]
    write(adata, name)
    with opened(Path(name), []) as data:
        np.testing.assert_array_equal([panel.values for panel in colours(data, "gene7")], values.T[[0, 7]])


def test_a_modalitys_colours_follow_the_cells():
    write(as_mudata(adata := paired(), slice(None, 40, -1)), "in.h5mu")
    with opened(Path("in.h5mu"), ["rna:cell_type"]) as data:
        (protein,), (labels,) = colours(data, "CD2"), colours(data, "rna:cell_type")
        expected = adata[data.obs_names]
    has_protein = expected.obs_names.astype(int) > 40
    np.testing.assert_array_equal(protein.values, np.where(has_protein, expected.obsm["X_protein"][:, 2], np.nan))
    assert list(labels.values) == list(expected.obs["cell_type"])


def test_the_demo_draws_real_cells(capsys):
    assert run("demo") == 0
    assert "Embedded 700 blood cells" in capsys.readouterr().out
    assert n_colours("sc_umapx_demo.png") >= 10


def test_a_warning_is_one_line(capsys):
    write(cells(POINTS[:9]), "in.h5ad")
    assert run("embed in.h5ad -o out.h5ad") == 0
    assert capsys.readouterr().err == "sc-umapx: warning: There are only 9 cells, so --n-neighbors is 9, not 15.\n"


@pytest.mark.parametrize("is_terminal", [True, False])
def test_long_work_shows_progress_only_in_a_terminal(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(_runtime, "QUIET_SECONDS", 0)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    assert run("embed in.h5ad -o out.h5ad") == 0
    shown = capsys.readouterr().err
    assert [stage in shown for stage in ("copying", "writing")] == [is_terminal] * 2
