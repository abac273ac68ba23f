"""The library's warnings and errors, as one line in the command's own terms."""

import re
import sys
from contextlib import suppress

OPTIONS = {
    name: f"--{name.replace('_', '-')}"
    for name in (
        *("use", "n_neighbors", "n_pcs", "metric", "min_dist", "n_components", "sketch", "n_jobs"),
        *("batch", "basis", "layer", "min_confidence"),
    )
} | {"rng": "--seed", "weights": "--weight", "distances": "--use", "correct=False": "--no-correct"}
# Remedies that only Python offers, and what the command has in their place.
PHRASES = {
    r"Set `obs` to": "Set --obs to",
    r"Run `tl\.umap`": "Run `sc-umapx embed`",
    r"Run `sc\.pp\.pca`": "Compute a PCA",
    r"`sc\.pp\.pca` computes": "scanpy computes",
    r"Run `pp\.neighbors`( again)?|Build it with `pp\.neighbors`": "Build a new graph with `sc-umapx embed --use`",
    r"Compute the graph again(, or lay it out as it is with `[^`]*`)?": "Build a new graph with --use",
    r"Merge the modalities' graphs with `pp\.coalesce`, or name": "Name",
    r"Choose another `out`": "Choose another view with --use",
    r"Give `n_pcs` by view, as in `[^`]*`": "Leave out --n-pcs",
    r"Say which it is, as in `MuData\(\{(.*): query\}\)`": r"Save it as the modality \1 of an .h5mu file",
    r"Load it, or name a `layer`": "Name a layer with --layer",
    r"needs its variances in `metric_kwds`": "needs variances, which have no option. Choose another --metric",
    r"a function or one of": "one of",
    r" times `spread`": "",
    r"or None for all CPUs": "or leave it out for all CPUs",
    r"and (its )?`n_obs` is": "and it has",
    r"`adata_ref\.": "the reference's `",
    r"`query\.": "the query's `",
}
# The library raises these with a message for the user. Any other is shown with its type.
EXPECTED = (OSError, ValueError, KeyError, TypeError, RuntimeError, MemoryError, Warning)


def say(message: str) -> None:
    """Print one line to standard error."""
    with suppress(OSError):  # the terminal is gone after a hang-up
        print("sc-umapx:", " ".join(message.split()), file=sys.stderr)


def explained(problem: BaseException | str) -> str:
    """Return a problem's message, with options in place of Python's arguments."""
    text = str(problem.args[0] if isinstance(problem, KeyError) and problem.args else problem)
    if isinstance(problem, MemoryError):
        text = text or "out of memory"
    elif not isinstance(problem, (str, *EXPECTED)):
        text = f"{type(problem).__name__}: {text}"
    for phrase, replacement in PHRASES.items():
        text = re.sub(phrase, replacement, text)
    text = re.sub(r"`use=([^`]*)`", _as_use_options, text)
    return re.sub(r"`([\w=]+)`", lambda found: OPTIONS.get(found[1], found[0]), text)


def _as_use_options(found: re.Match[str]) -> str:
    return " ".join(f"--use {name}" for name in re.findall(r"'([^']*)'", found[1])) + " ..." * ("..." in found[1])
