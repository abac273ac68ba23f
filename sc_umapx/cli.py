"""The `sc-umapx` command."""

import argparse
import io
import os
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import anndata
import h5py

from . import __version__, pp, tl
from ._adata.slots import scanpy_defaults


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. A failure is one line on standard error and a non-zero status."""
    arguments = _parser().parse_args(argv)
    # A scheduler's time limit then removes the draft, as Ctrl-C does.
    on_terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _say(f"warning: {message}")
            arguments.run(arguments)
    except KeyboardInterrupt:
        _say("interrupted; nothing was written")
        return 130
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, MemoryError) as error:
        _say(f"error: {error.args[0] if isinstance(error, KeyError) else str(error) or 'out of memory'}")
        return 1
    finally:
        signal.signal(signal.SIGTERM, on_terminate)
    return 0


def _say(message: str) -> None:
    print("sc-umapx:", " ".join(message.split()), file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sc-umapx", description="Fast UMAP for single cells.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    embed = commands.add_parser("embed", help="add a UMAP to an .h5ad file")
    embed.set_defaults(run=_embed)
    embed.add_argument("input", type=Path, metavar="IN.h5ad")
    embed.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.h5ad")
    embed.add_argument("--plot", type=Path, metavar="FILE", help="also draw the embedding (.png, .pdf, .svg)")
    embed.add_argument("--color", action="append", metavar="KEY", help="an obs column or a gene; may be repeated")
    graph = embed.add_argument_group("graph", "Any of these builds a new graph. Otherwise a stored one is used.")
    graph.add_argument("--n-neighbors", type=int, metavar="K", help="default: 15")
    graph.add_argument("--use", "--use-rep", metavar="KEY", help="X, an obsm key or layers.KEY; default: the PCA")
    graph.add_argument("--n-pcs", type=int, metavar="N")
    graph.add_argument("--metric", metavar="NAME", help="default: euclidean")
    embed.add_argument("--min-dist", type=float, default=0.5, metavar="D", help="default: 0.5")
    embed.add_argument("--n-components", type=int, default=2, metavar="N", help="default: 2")
    embed.add_argument("--seed", type=int, default=0, help="default: 0")
    embed.add_argument("--n-jobs", type=int, metavar="N", help="default: all CPUs that the process may use")

    demo = commands.add_parser("demo", help="embed and draw the 700 blood cells that scanpy ships")
    demo.set_defaults(run=_demo)
    demo.add_argument(
        "--plot", type=Path, default=Path("sc_umapx_demo.png"), metavar="FILE", help="default: %(default)s"
    )
    return parser


def _embed(arguments: argparse.Namespace) -> None:
    outputs = [path for path in (arguments.output, arguments.plot) if path]
    if any(path.exists() and arguments.input.exists() and path.samefile(arguments.input) for path in outputs):
        raise ValueError(f"{arguments.input} is the input; write to another file")
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise ValueError("--plot and --output name the same file")
    if arguments.plot and arguments.plot.suffix.lower() not in {"", ".png", ".pdf", ".svg"}:
        raise ValueError(f"--plot must end in .png, .pdf or .svg, not {arguments.plot.suffix}")
    if arguments.color and not arguments.plot:
        raise ValueError("--color needs --plot")
    if arguments.plot and arguments.n_components < 2:
        raise ValueError("--plot needs at least two components")
    with ExitStack() as stack:
        output, *plots = (stack.enter_context(_whole_file(path)) for path in outputs)
        adata = _read(arguments.input)
        known = {*adata.obs, *adata.var_names, *(adata.raw.var_names if adata.raw else ())}
        if unknown := [key for key in arguments.color or () if key not in known]:
            raise KeyError(f"--color {unknown[0]} is neither a gene nor one of the obs columns {list(adata.obs)}")
        given = {name: getattr(arguments, name) for name in ("n_neighbors", "use", "n_pcs", "metric")}
        shared = {"rng": arguments.seed, "n_jobs": arguments.n_jobs}
        if given := {name: value for name, value in given.items() if value is not None}:
            pp.neighbors(adata, **given, **shared)
        tl.umap(adata, min_dist=arguments.min_dist, n_components=arguments.n_components, **shared)
        _write(adata, output)
        for plot in plots:
            _draw(adata, arguments.color, plot)


def _demo(arguments: argparse.Namespace) -> None:
    import scanpy as sc

    with _whole_file(arguments.plot) as plot:
        with warnings.catch_warnings(action="ignore"):  # about the age of scanpy's file
            adata = sc.datasets.pbmc68k_reduced()
        began = time.perf_counter()
        pp.neighbors(adata)
        tl.umap(adata)
        seconds = time.perf_counter() - began
        _draw(adata, ["bulk_labels"], plot)
    print(f"Embedded {adata.n_obs} blood cells in {seconds:.1f} s, start-up included. See {arguments.plot}.")


def _read(path: Path) -> anndata.AnnData:
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file")
    try:
        with warnings.catch_warnings(action="ignore", category=anndata.OldFormatWarning):
            return anndata.read_h5ad(path)
    except Exception as error:  # a foreign or damaged file can fail anywhere in the reader
        raise ValueError(f"{path} is not a whole .h5ad file ({error})") from error


class _PatientFile(io.FileIO):
    """A file that keeps its first failure for later. HDF5 can crash the process after a failed write."""

    failure: BaseException | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        with self._deferring():
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        return size

    def truncate(self, size: int | None = None) -> int:
        with self._deferring():
            super().truncate(size)
        return size or 0

    @contextmanager
    def _deferring(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyboardInterrupt) as error:
            self.failure = self.failure or error


def _write(adata: anndata.AnnData, path: Path) -> None:
    with _PatientFile(path, "w+") as file:
        try:
            with h5py.File(file, "w") as root:
                anndata.io.write_elem(root, "/", adata)
                if adata.raw is None:
                    root.pop("raw", None)  # a null element, which older readers do not know
        finally:
            if isinstance(file.failure, OSError):
                raise OSError(f"cannot write {path.name}: {file.failure.strerror}")
            if file.failure:
                raise file.failure


def _draw(adata: anndata.AnnData, color: list[str] | None, path: Path) -> None:
    import matplotlib as mpl

    mpl.use("agg")
    import scanpy as sc

    with mpl.rc_context({"text.parse_math": False, "figure.figsize": (5, 5)}):  # a label's dollar signs are text
        figure = sc.pl.legacy.embedding(adata, scanpy_defaults().umap, color=color, return_fig=True, show=False)
        figure.savefig(path, dpi=150, bbox_inches="tight")


@contextmanager
def _whole_file(path: Path) -> Iterator[Path]:
    """Give a path to write to, which replaces `path` only if all goes well."""
    path = path.resolve()
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise OSError(f"cannot write {path}: it must be a file in a folder that exists")
    with tempfile.TemporaryDirectory(prefix=".sc-umapx-", dir=path.parent) as folder:
        draft = Path(folder, path.name if path.suffix else f"{path.name}.png")
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
