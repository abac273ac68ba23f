"""What each command does: check, read, copy, call the library, and add its results to the copy."""

import time
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .. import pp, tl
from .._adata.maps import basis_key
from .._adata.slots import Data, scanpy_defaults
from .drafts import check_names, drafts, format_of
from .drawing import colours, draw
from .reading import opened, recorded_names
from .signals import Signals
from .tables import write_csv
from .writing import Snapshot, add_changes, copy_input


def embed(arguments: Namespace, signals: Signals) -> None:
    """Add a UMAP."""
    _check(arguments)
    if arguments.plot and arguments.n_components < 2:
        raise ValueError("--plot needs at least two components")
    views, key = arguments.use or [], scanpy_defaults().umap
    use = views[0] if len(views) == 1 else arguments.use
    search = {name: getattr(arguments, name) for name in ("n_neighbors", "n_pcs", "metric")}
    search = {name: value for name, value in (search | {"weights": arguments.weight}).items() if value is not None}
    shared = {"rng": arguments.seed, "n_jobs": arguments.n_jobs}
    layout = {name: getattr(arguments, name) for name in ("min_dist", "n_components", "sketch")}
    # A sketch takes views by name, which spares it the graph of all cells.
    builds_graph = bool(search or (views and arguments.sketch is None))
    coming = ["umap_sketch"] * (arguments.sketch is not None) + ["view_agreement"] * (len(views) > 1)
    with (
        opened(arguments.input, [*views, *arguments.color, "umap"], with_graph=not builds_graph) as data,
        _saving(arguments, data, signals, key, coming),
    ):
        if builds_graph:
            pp.neighbors(data, use=use, **search, **shared)
        tl.umap(data, use=None if builds_graph else use, **layout, **shared)


def ingest(arguments: Namespace, signals: Signals) -> None:
    """Place a query on a reference's map."""
    _check(arguments)
    is_table = format_of(arguments.output) == ".csv"
    if not is_table and (slashed := [name for name in arguments.obs if "/" in name]):
        raise ValueError(f"--obs {slashed[0]} has a slash, which a new column cannot have; write a .csv instead")
    options = {
        name: getattr(arguments, name)
        for name in ("batch", "correct", "min_confidence", "basis", "use", "layer", "n_jobs")
    }
    name = arguments.basis.removeprefix("X_")
    labels = [column for key in dict.fromkeys(arguments.obs) for column in (key, f"{key}_confidence")]
    columns, names = [*labels, f"{name}_novelty"], [*labels, *(arguments.use or ()), name, f"X_{name}"]
    with opened(arguments.reference, names) as reference:
        names += [*recorded_names(reference), *arguments.color, arguments.batch or ""]
        with (
            opened(arguments.input, names, with_graph=False) as query,
            _saving(arguments, query, signals, arguments.basis, columns, columns if labels else ()),
        ):
            tl.ingest(query, reference, arguments.obs, **options)


def demo(arguments: Namespace, signals: Signals) -> None:
    """Embed and draw the cells that scanpy ships."""
    check_names([], None, arguments.plot)
    import scanpy as sc

    with drafts([arguments.plot], signals) as (plot,):
        with warnings.catch_warnings(action="ignore"):  # about the age of scanpy's file
            adata = sc.datasets.pbmc68k_reduced()
        began = time.perf_counter()
        pp.neighbors(adata)
        tl.umap(adata)
        seconds = time.perf_counter() - began
        draw(adata, scanpy_defaults().umap, colours(adata, "bulk_labels"), plot)
    print(f"Embedded {adata.n_obs} blood cells in {seconds:.1f} s, start-up included. See {arguments.plot}.")


def _check(arguments: Namespace) -> None:
    inputs = [arguments.input, *([arguments.reference] if "reference" in arguments else [])]
    check_names(inputs, arguments.output, arguments.plot)
    if arguments.color and not arguments.plot:
        raise ValueError("--color needs --plot")


@contextmanager
def _saving(
    arguments: Namespace,
    data: Data,
    signals: Signals,
    basis: str,
    coming: Sequence[str],
    in_table: Sequence[str] = (),
) -> Iterator[None]:
    """Prepare the outputs, and save what the block does to `data`. It may write the `coming` columns."""
    is_table = format_of(arguments.output) == ".csv"
    with drafts([path for path in (arguments.output, arguments.plot) if path], signals) as (output, *plots):
        panels = {key: colours(data, key) for key in arguments.color if key not in coming}
        if not is_table:
            copy_input(arguments.input, data, output, signals)  # first, so that a full disk costs no work
        before = Snapshot.of(data)
        yield
        key = basis_key(data, basis)
        if is_table:
            write_csv(data, key, in_table, output)
        else:
            add_changes(before.changes(data), output, signals)
        for plot in plots:
            panels |= {name: colours(data, name) for name in arguments.color if name in (*data.obs, *coming)}
            draw(data, key, [panel for name in arguments.color for panel in panels[name]], plot)
