"""The command line."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from .. import __version__
from . import jobs
from .messages import say

FORMATS = ".h5ad, .h5mu or .zarr"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        say(f"error: {message}; see `{self.prog} --help`")
        self.exit(2)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Return the options, with the job to run as `run`."""
    parser = _Parser(prog="sc-umapx", description="Fast UMAP for single cells.", suggest_on_error=True)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_embed(commands.add_parser("embed", help="add a UMAP to a copy of a file"))
    _add_ingest(commands.add_parser("ingest", help="place cells on a reference's map, and give them its labels"))
    demo = commands.add_parser("demo", help="embed and draw the 700 blood cells that scanpy ships")
    demo.set_defaults(run=jobs.demo)
    demo.add_argument(
        "--plot", type=Path, default=Path("sc_umapx_demo.png"), metavar="FILE", help="default: %(default)s"
    )
    return parser.parse_args(argv)


def _add_shared(parser: argparse.ArgumentParser, name: str) -> None:
    add = parser.add_argument
    add("input", type=Path, metavar=name, help=FORMATS)
    add("-o", "--output", type=Path, required=True, metavar="OUT", help="the same format, or .csv for coordinates")
    add("--plot", type=Path, metavar="FILE", help="also draw the embedding (.png, .pdf, .svg)")
    add("--color", action="append", default=[], metavar="KEY", help="an obs column or a gene; may be repeated")
    add("--n-jobs", type=int, metavar="N", help="default: all CPUs that the process may use")


def _add_embed(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=jobs.embed)
    _add_shared(parser, "IN")
    add = parser.add_argument_group(
        "graph", "Any of these builds a new graph in place of a stored one."
    ).add_argument
    add("--n-neighbors", type=int, metavar="K", help="default: 15")
    add(
        "--use",
        "--use-rep",
        action="append",
        metavar="KEY",
        help="X, an obsm key, layers.KEY or a modality; repeat it for several views; default: the PCA",
    )
    add("--weight", action="append", type=float, metavar="W", help="one for each view; default: learned")
    add("--n-pcs", type=int, metavar="N", help="default: all")
    add("--metric", metavar="NAME", help="default: euclidean")
    add = parser.add_argument_group("layout").add_argument
    add("--min-dist", type=float, default=0.5, metavar="D", help="default: 0.5")
    add("--n-components", type=int, default=2, metavar="N", help="default: 2")
    add("--sketch", type=int, metavar="N", help="lay out N cells, and map the others")
    add("--seed", type=int, default=0, help="default: 0")


def _add_ingest(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=jobs.ingest)
    _add_shared(parser, "QUERY")
    add = parser.add_argument_group("mapping").add_argument
    add("--reference", type=Path, required=True, metavar="ATLAS", help=f"embedded cells; {FORMATS}")
    add("--obs", action="append", default=[], metavar="KEY", help="a column to transfer; may be repeated")
    add("--batch", metavar="KEY", help="the query's column of samples, each corrected on its own")
    add("--no-correct", dest="correct", action="store_false", help="do not correct shifts against the reference")
    add("--min-confidence", type=float, default=0.0, metavar="P", help="leave less certain labels missing")
    add("--basis", default="umap", metavar="KEY", help="the reference's embedding; default: umap")
    add("--use", "--use-rep", action="append", metavar="KEY", help="a view to compare in; default: the map's own")
    add("--layer", metavar="KEY", help="read the query's values from this layer, not from X")
