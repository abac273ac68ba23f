"""The command adds its results to a copy, and every other element stays as it was."""

import os
import stat
import sys
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from files import (
    LAYOUTS,
    POINTS,
    contents,
    differences,
    read,
    run,
    slots,
    study,
    write,
    write_as_0_7,
    write_before_0_7,
)
from helpers import cells
from scipy import sparse

import sc_umapx as ux

pytestmark = pytest.mark.filterwarnings("ignore::anndata.OldFormatWarning")
GRAPH = {"obsp/connectivities", "obsp/distances", "uns/neighbors"}
MAP = {"obsm/X_umap", "uns/umap"}


@pytest.mark.parametrize("name", [name for name in LAYOUTS if not name.startswith("numbered")])
def test_only_our_slots_differ(name):
    LAYOUTS[name](study(), name)
    assert run(f"embed {name} -o out_{name}") == 0
    new_groups = {"obsp", "uns"} if name.startswith(("anndata_0_7", "seurat")) else set()
    assert differences(name, f"out_{name}") == GRAPH | MAP | new_groups


@pytest.mark.parametrize("name", ["numbered.h5ad", "numbered.zarr"])
def test_only_our_slots_and_their_names_differ_in_numbered_layouts(name):
    LAYOUTS[name](study(), name)
    assert run(f"embed {name} -o out_{name}") == 0
    lists = {group + "/keys" * name.endswith(".h5ad") for group in ("obsm", "obsp", "uns")}
    items = {"obsm/item_3", "obsp/item_1", "obsp/item_2", "uns/item_2", "uns/item_3"}
    assert differences(name, f"out_{name}") == lists | items


@pytest.mark.parametrize("name", LAYOUTS)
def test_slots_are_added_replaced_and_removed_as_in_python(name):
    LAYOUTS[name](study(), name)
    expected = read(name)
    steps = [
        ("--use X_pca --use X", lambda: (ux.pp.neighbors(expected, use=["X_pca", "X"]), ux.tl.umap(expected))),
        ("--sketch 150", lambda: ux.tl.umap(expected, sketch=150)),
        ("--n-pcs 5", lambda: (ux.pp.neighbors(expected, n_pcs=5), ux.tl.umap(expected))),
    ]
    source, added = name, []
    for number, (options, step) in enumerate(steps):
        assert run(f"embed {source} -o {number}_{name} {options}") == 0
        step()
        written = read(source := f"{number}_{name}")
        assert slots(written) == slots(expected)
        added.append(set(written.obs) - set(read(name).obs))
    assert added == [{"view_agreement"}, {"view_agreement", "umap_sketch"}, set()]


@pytest.mark.parametrize("name", ["today.h5ad", "numbered.h5ad", "numbered.zarr"])
def test_a_map_that_would_hide_ours_moves_aside_and_its_scores_go(name):
    ux.tl.umap(expected := study())
    ux.tl.reliability(expected)
    expected.obs["last"], expected.obsm["umap"], expected.obsm["last"] = 1, POINTS[:, :2].copy(), POINTS
    LAYOUTS[name](expected, name)
    assert "umap_reliability" in expected.obs
    assert run(f"embed {name} -o out_{name}") == 0
    with pytest.warns(UserWarning, match="umap_previous"):
        ux.tl.umap(expected)
    assert slots(read(f"out_{name}")) == slots(expected)


def test_a_file_from_anndata_0_7_gets_no_encoding_that_is_unknown_there():
    write_as_0_7(study(), "old.h5ad")
    write(ux.tl.umap(study(), copy=True), "atlas.h5ad")
    assert run("embed old.h5ad -o embedded.h5ad --use X_pca --use X") == 0
    assert run("ingest embedded.h5ad -o out.h5ad --reference atlas.h5ad --obs cell_type") == 0
    with h5py.File("out.h5ad") as file:
        file.visit((names := []).append)
        groups = [file[name].attrs for name in names if isinstance(file[name], h5py.Group)]
        found = {(attrs.get("encoding-type"), attrs.get("encoding-version")) for attrs in groups}
    assert found == {(None, None), ("dataframe", "0.1.0"), ("csr_matrix", "0.1.0")}


def test_names_stored_as_ascii_are_text():
    write_as_0_7(adata := study(), "old.h5ad", h5py.string_dtype("ascii"))
    assert run("embed old.h5ad -o umap.csv") == 0
    assert list(pd.read_csv("umap.csv")["Barcode"]) == list(adata.obs_names)


@pytest.mark.parametrize(
    ("order", "columns"),
    [(np.array([b"depth", b"note"]), ["depth", "note"]), ("depth", ["depth"]), (h5py.Empty("f4"), [])],
)
def test_a_column_joins_a_list_of_bytes_a_single_name_or_none(order, columns):
    with h5py.File("in.h5ad", "r+") as file:
        file["obs"].attrs["column-order"] = order
    assert run("embed in.h5ad -o out.h5ad --sketch 100") == 0
    assert list(read("out.h5ad").obs) == [*columns, "umap_sketch"]


def test_a_file_from_before_0_7_is_written_anew(capsys):
    write_before_0_7(study(), "old.h5ad")
    assert run("embed old.h5ad -o out.h5ad") == 0
    assert "from before anndata 0.7" in capsys.readouterr().err
    written = read("out.h5ad")
    assert slots(written) == slots(ux.tl.umap(read("old.h5ad"), copy=True))
    np.testing.assert_array_equal(written.X, study().X)


def test_what_the_job_does_not_need_may_be_unreadable(capsys):
    with h5py.File("in.h5ad", "r+") as file:
        for name in ("X", "obs/note", "obsm/table", "obsp/spatial", "layers/counts", "varp/pairs", "uns/slide"):
            file[name].attrs["encoding-version"] = "99"
    assert run("embed in.h5ad -o out.h5ad") == 0
    assert differences("in.h5ad", "out.h5ad") == GRAPH | MAP
    (line,) = capsys.readouterr().err.splitlines()
    assert "uns/slide of in.h5ad cannot be read" in line


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize("name", ["big.h5ad", "big.zarr"])
def test_memory_does_not_grow_with_the_matrices(name, kind):
    adata, values = cells(POINTS), np.ones((len(POINTS), 20_000), np.float32)
    adata = type(adata)(kind(values), adata.obs, obsm={"X_pca": POINTS, "wide": values}, uns={"image": values})
    adata.raw, adata.layers["counts"] = adata, adata.X
    write(adata, name)
    tracemalloc.start()
    try:
        assert run(f"embed {name} -o out_{name}") == 0
        assert tracemalloc.get_traced_memory()[1] < values.nbytes * 2 / 3
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_new_slots_are_compressed_if_the_file_is(compression):
    write(study(), "in.h5ad", compression=compression)
    assert run("embed in.h5ad -o out.h5ad") == 0
    with h5py.File("out.h5ad") as file:
        assert file["obsp/distances/data"].compression == compression


@pytest.mark.parametrize(
    ("name", "version", "is_consolidated"), [("today.zarr", 3, True), ("version_2.zarr", 2, False)]
)
def test_a_store_keeps_its_version_and_its_summary_is_current(name, version, is_consolidated):
    LAYOUTS[name](study(), name)
    assert run(f"embed {name} -o out.zarr") == 0
    root = zarr.open_group("out.zarr", mode="r")
    assert root["obsm/X_umap"].metadata.zarr_format == version
    assert (root.metadata.consolidated_metadata is not None) == is_consolidated


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such permissions")
@pytest.mark.parametrize(("name", "mode"), [("out.h5ad", 0o600), ("out.csv", 0o640), ("out.zarr", 0o700)])
def test_a_replaced_output_keeps_its_permissions_and_is_new(name, mode):
    source, output = "in.zarr" if name.endswith(".zarr") else "in.h5ad", Path(name)
    write(study(), source)
    assert run(f"embed {source} -o {name}") == 0
    output.chmod(mode)
    os.utime(output, (0, 0))
    assert run(f"embed {source} -o {name} --seed 1") == 0
    assert stat.S_IMODE(output.stat().st_mode) == mode
    assert output.stat().st_mtime > 0


def test_a_replaced_store_keeps_nothing_of_the_earlier_one():
    write(study(), "in.zarr")
    assert run("embed in.zarr -o out.zarr --sketch 100") == 0
    assert run("embed in.zarr -o out.zarr") == 0
    assert differences("in.zarr", "out.zarr") == GRAPH | MAP


@pytest.mark.skipif(sys.platform == "win32", reason="Links need privileges on Windows")
def test_nothing_is_written_through_a_link_in_a_store():
    write(study(), "in.zarr")
    Path("in.zarr/obsm").symlink_to(Path("in.zarr/obsm").rename("shared").resolve())
    before = contents()
    assert run("embed in.zarr -o out.zarr") == 0
    assert {name: value for name, value in contents().items() if not name.startswith("out.zarr")} == before
    assert "X_umap" in read("out.zarr").obsm
