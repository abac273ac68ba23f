"""Files in the layouts of other tools, and what a file holds, read without anndata."""

from pathlib import Path

import anndata
import h5py
import mudata
import numpy as np
import pandas as pd
import zarr
from anndata import AnnData
from helpers import as_bytes, blobs
from scipy import sparse

from sc_umapx.cli import main

POINTS, TYPES = blobs()
TEXT = h5py.string_dtype()


def run(line):
    """Return the exit status of a command line."""
    try:
        return main(line.split())
    except SystemExit as stop:
        return stop.code


def contents():
    """Return the bytes of everything under the working folder."""
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def study():
    """Return cells with something in every slot."""
    rng, n_cells = np.random.default_rng(0), len(POINTS)
    obs = pd.DataFrame(index=[f"cell{number}" for number in range(n_cells)])
    obs["cell_type"] = pd.Categorical.from_codes(TYPES, ["$^$", "a $b$", "c", "d"])
    obs["depth"], obs["note"] = rng.random(n_cells), "of " + obs.index
    adata = AnnData(blobs(n_features=60)[0], obs, pd.DataFrame(index=[f"gene{number}" for number in range(60)]))
    adata.raw, adata.layers["counts"] = adata.copy(), sparse.csr_matrix(adata.X > 0)
    adata.obsm["X_pca"], adata.obsm["X_other"] = POINTS, POINTS[:, ::-1] + rng.normal(size=POINTS.shape)
    adata.obsm["table"] = obs[["depth"]].copy()
    adata.varm["loadings"], adata.varp["pairs"] = rng.random((60, 3)), sparse.eye(60, format="csr")
    adata.obsp["spatial"] = sparse.eye(n_cells, k=1, format="csr")
    adata.uns = {"title": "a study", "slide": {"image": rng.integers(9, size=(300, 300), dtype="u1"), "dpi": 3}}
    return adata


def write(data, path, **options):
    path = Path(path)
    if isinstance(data, mudata.MuData):
        (data.write_zarr if path.suffix == ".zarr" else data.write_h5mu)(path, **options)
    else:
        (data.write_zarr if path.suffix == ".zarr" else data.write_h5ad)(path, **options)


def read(path):
    return {".h5ad": anndata.read_h5ad, ".h5mu": mudata.read_h5mu, ".zarr": mudata.read_zarr}[Path(path).suffix](
        path
    )


def slots(data):
    """Return every slot that the library writes, in a form to compare."""
    own = {name: as_bytes(getattr(data, name)) for name in ("obsm", "varm", "obsp")}
    own["obs"] = [
        (name, column.dtype.kind, column.astype(str).fillna("").tolist()) for name, column in data.obs.items()
    ]
    return own | {"uns": _plain(data.uns)} | {name: slots(part) for name, part in getattr(data, "mod", {}).items()}


def _plain(value):
    if hasattr(value, "items"):
        return {key: _plain(item) for key, item in value.items()}
    return as_bytes(value) if sparse.issparse(value) else repr(np.asarray(value).tolist())


def elements(path):
    """Return each element's attributes, and each array's type, layout, filters and stored bytes."""
    if Path(path).is_dir():
        found = {}
        for name, node in zarr.open_group(path, mode="r", use_consolidated=False).members(max_depth=None):
            files = sorted(Path(path, name).rglob("*")) if isinstance(node, zarr.Array) else ()
            found[name] = dict(node.attrs), [file.read_bytes() for file in files if file.is_file()]
        return found
    with h5py.File(path) as file:
        names = ["/"]
        file.visit(names.append)
        return {name: _element(file[name]) for name in names}


def _element(node):
    attrs = {
        key: node.file[value].name if isinstance(value, h5py.Reference) else repr(value)
        for key, value in node.attrs.items()
    }
    if isinstance(node, h5py.Group):
        return attrs, []
    starts = [
        node.id.get_chunk_info(i).chunk_offset for i in range(node.id.get_num_chunks() if node.chunks else 0)
    ]
    layout = node.dtype, node.dtype.metadata, node.chunks, node.compression, node.compression_opts, node.shuffle
    return attrs, [*layout, repr(np.asarray(node[()]).tolist()), *map(node.id.read_direct_chunk, starts)]


def differences(one, other):
    """Return the entries, such as "obsm/X_umap", in which two files differ. A bare "obs" is its attributes."""
    before, after = elements(one), elements(other)
    names = [name.split("/") for name in {*before, *after} if before.get(name) != after.get(name)]
    return {"/".join(parts[: 4 if parts[0] == "mod" else 3 if "__categories" in parts else 2]) for parts in names}


def _old_table(parent, name, table, text):
    group = parent.create_group(name)
    group.attrs.update({"encoding-type": "dataframe", "encoding-version": "0.1.0", "_index": "_index"})
    group.attrs["column-order"] = np.array(list(table), TEXT)
    for key, column in [("_index", table.index.to_series()), *table.items()]:
        if column.dtype == "category":
            group[key], group[f"__categories/{key}"] = column.cat.codes, np.array(column.cat.categories, text)
            group[key].attrs["categories"] = group[f"__categories/{key}"].ref
        else:
            group[key] = column.to_numpy() if column.dtype.kind in "fib" else np.array(list(column), text)


def write_as_0_7(adata, path, text=TEXT):
    """Write as anndata 0.7 did: few elements state an encoding, and empty mappings are left out."""
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=adata.X, compression="gzip")
        _old_table(file, "obs", adata.obs, text)
        _old_table(file, "var", adata.var, text)
        file["obsm/X_pca"] = adata.obsm["X_pca"]


def write_as_seurat_disk(adata, path):
    """Write as SeuratDisk does: like anndata 0.7, with `raw/var` as a bare group."""
    write_as_0_7(adata, path)
    with h5py.File(path, "r+") as file:
        file["raw/X"], file["raw/var/_index"] = adata.X, np.array(list(adata.var_names), TEXT)
        file["raw/var"].attrs["_index"] = "_index"


def write_with_slash(adata, path):
    """Write a column "G2/M" as anndata did up to 0.12, in a group "G2"."""
    write(adata, path)
    with h5py.File(path, "r+") as file:
        file.copy("obs/depth", file["obs"].create_group("G2"), "M")
        file["obs"].attrs["column-order"] = [*file["obs"].attrs["column-order"], "G2/M"]


def write_before_0_7(adata, path):
    """Write each table, and all of `obsm`, as one array of records."""
    with h5py.File(path, "w") as file:
        file["X"] = adata.X
        names, types = np.array(list(adata.obs_names), "S"), adata.obs["cell_type"].cat
        file["obs"] = np.rec.fromarrays([names, types.codes], names=["index", "cell_type"])
        file["var"] = np.rec.fromarrays([np.array(list(adata.var_names), "S")], names=["index"])
        file["uns/cell_type_categories"] = np.array(list(types.categories), "S")
        (scores := np.zeros(adata.n_obs, [("X_pca", "f4", POINTS.shape[1])]))["X_pca"] = adata.obsm["X_pca"]
        file["obsm"] = scores


def write_zarr_2(adata, path):
    anndata.io.write_elem(zarr.open_group(path, mode="w", zarr_format=2), "/", adata)


def write_with_plain_strings(adata, path):
    with anndata.settings.override(allow_write_nullable_strings=False):
        write(adata, path, compression="gzip", compression_opts=9)


LAYOUTS = {
    "today.h5ad": write,
    "plain_strings.h5ad": write_with_plain_strings,
    "numbered.h5ad": lambda adata, path: write(adata, path, compat="0.14"),
    "anndata_0_7.h5ad": write_as_0_7,
    "seurat_disk.h5ad": write_as_seurat_disk,
    "slash.h5ad": write_with_slash,
    "today.zarr": write,
    "numbered.zarr": lambda adata, path: write(adata, path, compat="0.14"),
    "version_2.zarr": write_zarr_2,
}
