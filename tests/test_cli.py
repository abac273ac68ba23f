import os
import signal
import sys
from pathlib import Path

import anndata
import h5py
import matplotlib.pyplot as plt
import numpy as np
import pytest
from anndata import AnnData
from helpers import as_bytes, blobs, cells, embedded, neighbored, python
from scipy import sparse

import sc_umapx as ux
from sc_umapx.cli import main

POINTS, TYPES = blobs()


def write(adata, path):
    with anndata.settings.override(allow_write_nullable_strings=True):
        adata.write_h5ad(path)


def contents():
    return {path.name: path.is_file() and path.read_bytes() for path in Path().iterdir()}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Work beside an input, and an earlier output that a failure must not cost."""
    embedded(POINTS)  # compiling says so on standard error
    monkeypatch.chdir(tmp_path)
    adata = AnnData(blobs(n_features=60)[0], obs=cells(POINTS, TYPES).obs, obsm={"X_pca": POINTS})
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories(["$^$", "a $b$", "c", "d"])
    adata.raw, adata.layers["counts"] = adata.copy(), sparse.csr_matrix(adata.X > 0)
    write(adata, "in.h5ad")
    Path("out.h5ad").write_text("an earlier result")


def n_colours(path):
    pixels = plt.imread(path)[..., :3].reshape(-1, 3)
    return len(np.unique(np.round(3 * pixels[np.ptp(pixels, axis=1) > 0.3]), axis=0))


def test_embed_adds_the_umap_and_keeps_the_rest(capsys):
    before = contents()
    assert main(["embed", "in.h5ad", "-o", "out.h5ad"]) == 0
    assert capsys.readouterr() == ("", "")
    assert contents().keys() == before.keys()
    assert contents()["in.h5ad"] == before["in.h5ad"]
    expected = ux.tl.umap(anndata.read_h5ad("in.h5ad"), copy=True)
    written = anndata.read_h5ad("out.h5ad")
    assert as_bytes(written) == as_bytes(expected)
    assert as_bytes(written.raw.X) == as_bytes(expected.raw.X)
    assert as_bytes(written.layers["counts"]) == as_bytes(expected.layers["counts"])


def test_every_option_reaches_the_functions():
    options = "--n-neighbors 8 --use-rep X_pca --n-pcs 6 --metric cosine --min-dist 0.1 --n-components 3 --seed 4"
    assert main(f"embed in.h5ad -o out.h5ad --n-jobs 1 {options}".split()) == 0
    expected = neighbored(POINTS, 8, 6, metric="cosine")
    ux.tl.umap(expected, min_dist=0.1, n_components=3, random_state=4)
    assert as_bytes(anndata.read_h5ad("out.h5ad").obsm) == as_bytes(expected.obsm)


@pytest.mark.parametrize(("options", "k"), [([], 7), (["--metric", "cosine"], 15)])
def test_a_stored_graph_is_used_unless_a_graph_option_is_given(options, k):
    write(neighbored(POINTS, 7), "in.h5ad")
    assert main(["embed", "in.h5ad", "-o", "out.h5ad", *options]) == 0
    assert anndata.read_h5ad("out.h5ad").uns["neighbors"]["params"]["n_neighbors"] == k


def test_the_plot_is_coloured_and_takes_labels_as_text():
    assert main(["embed", "in.h5ad", "-o", "out.h5ad", "--plot", "umap.png", "--color", "cell_type"]) == 0
    assert n_colours("umap.png") >= 4


def test_the_demo_draws_real_cells(capsys):
    assert main(["demo"]) == 0
    assert "Embedded 700 blood cells" in capsys.readouterr().out
    assert n_colours("sc_umapx_demo.png") >= 10


def test_a_warning_is_one_line(capsys):
    write(cells(POINTS[:9]), "in.h5ad")
    assert main(["embed", "in.h5ad", "-o", "out.h5ad"]) == 0
    assert capsys.readouterr().err == "sc-umapx: warning: There are only 9 cells, so `n_neighbors` is 9, not 15.\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.h5ad -o out.h5ad", "absent.h5ad is not a file"),
        ("truncated.h5ad -o out.h5ad", "truncated.h5ad is not a whole .h5ad file"),
        ("table.csv -o out.h5ad", "table.csv is not a whole .h5ad file"),
        ("other.h5 -o out.h5ad", "other.h5 is not a whole .h5ad file"),
        ("nan.h5ad -o out.h5ad", "NaN"),
        ("in.h5ad -o in.h5ad", "is the input"),
        ("in.h5ad -o link.h5ad", "is the input"),
        ("in.h5ad -o out.h5ad --plot in.h5ad", "is the input"),
        ("in.h5ad -o out.h5ad --plot out.h5ad", "the same file"),
        ("in.h5ad -o absent/out.h5ad", "a folder that exists"),
        ("in.h5ad -o .", "must be a file"),
        ("in.h5ad -o out.h5ad --color cell_type", "--color needs --plot"),
        ("in.h5ad -o out.h5ad --plot umap.png --color leiden", "leiden is neither a gene nor"),
        ("in.h5ad -o out.h5ad --plot umap.png --n-components 1", "at least two components"),
        ("in.h5ad -o out.h5ad --plot umap.doc", "not .doc"),
        ("in.h5ad -o out.h5ad --use-rep X_scvi", "is missing"),
        ("in.h5ad -o out.h5ad --min-dist -1", "`min_dist`"),
    ],
)
def test_a_failure_is_one_line_and_changes_no_file(capsys, arguments, message):
    Path("truncated.h5ad").write_bytes(Path("in.h5ad").read_bytes()[:50_000])
    Path("table.csv").write_text("a,b\n1,2\n")
    os.link("in.h5ad", "link.h5ad")
    write(cells(POINTS * np.nan), "nan.h5ad")
    with h5py.File("other.h5", "w") as file:
        file["matrix/data"] = POINTS
    before = contents()
    assert main(["embed", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("sc-umapx: error: ")
    assert message in line
    assert contents() == before


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on a file's size")
@pytest.mark.parametrize("room", [2000, 150_000])
def test_a_full_disk_is_one_line_and_changes_no_file(room):
    code = f"""
        import resource, runpy
        resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))
        runpy.run_module("sc_umapx", run_name="__main__")
    """
    before, process = contents(), python(code, "embed", "in.h5ad", "-o", "out.h5ad", PYTHONDONTWRITEBYTECODE="1")
    errors = process.communicate(timeout=300)[1]
    assert process.returncode == 1, errors
    (line,) = errors.splitlines()
    assert line.startswith("sc-umapx: error: cannot write out.h5ad")
    assert contents() == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_while_writing_changes_no_file(monkeypatch, capsys, number):
    write_elem, before = anndata.io.write_elem, contents()

    def interrupted(*arguments, **options):
        write_elem(*arguments, **options)
        signal.raise_signal(number)

    monkeypatch.setattr(anndata.io, "write_elem", interrupted)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        assert main(["embed", "in.h5ad", "-o", "out.h5ad"]) == 130
    finally:
        signal.signal(signal.SIGINT, handler)
    assert capsys.readouterr().err == "sc-umapx: interrupted; nothing was written\n"
    assert contents() == before
