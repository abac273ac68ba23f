"""Outputs appear whole or not at all: each is a draft in a hidden folder until all work has succeeded."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .signals import Signals

DATA_FORMATS, PLOT_FORMATS = (".h5ad", ".h5mu", ".zarr"), (".png", ".pdf", ".svg")


def format_of(path: Path) -> str:
    """Return the format that a name tells."""
    return path.suffix.lower()


def check_names(inputs: Sequence[Path], output: Path | None, plot: Path | None) -> None:
    """Refuse unknown formats, and outputs that would cost an input. `output` is made from the first input."""
    for path in inputs:
        if format_of(path) not in DATA_FORMATS:
            raise ValueError(f"the name of {path} must end in .h5ad, .h5mu or .zarr, which tells its format")
        if not (path.is_dir() if format_of(path) == ".zarr" else path.is_file()):
            raise FileNotFoundError(f"{path} is not a {'folder' if format_of(path) == '.zarr' else 'file'}")
    for target in filter(None, (output, plot)):
        for path in inputs:
            if target.exists() and target.samefile(path):
                raise ValueError(f"{target} is the input {path}; write to another file")
            if _overlap(target, path):
                raise ValueError(f"one of {target} and the input {path} lies in the other; write elsewhere")
    if output and plot and _overlap(output, plot):
        raise ValueError("--plot and --output name the same file, or one lies in the other")
    if output and format_of(output) not in (own := format_of(inputs[0]), ".csv"):
        raise ValueError(f"--output must end in {own} for a copy of {inputs[0]}, or in .csv for the coordinates")
    if plot and format_of(plot) not in ("", *PLOT_FORMATS):
        raise ValueError(f"--plot must end in .png, .pdf or .svg, not {plot.suffix}")


def _overlap(one: Path, other: Path) -> bool:
    return one.resolve().is_relative_to(other.resolve()) or other.resolve().is_relative_to(one.resolve())


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Name the output in a failure of the system, which would name the draft or nothing."""
    try:
        yield
    except OSError as error:
        raise OSError(f"cannot write {path.name}: {error.strerror or error}") from error


@contextmanager
def drafts(paths: Sequence[Path], signals: Signals) -> Iterator[list[Path]]:
    """Give places to write to, which replace `paths` only if all goes well."""
    with ExitStack() as folders:
        try:
            with signals.held():
                places = [_place_for(path, folders) for path in paths]
            yield places
            for place, path in zip(places, paths, strict=True):
                with writing_to(path):
                    _finish(place, path.resolve())
        finally:
            signals.hold()  # neither the moves nor the cleaning up may stop halfway
        signals.check()
        for place, path in zip(places, paths, strict=True):
            with writing_to(path):
                _move(place, path.resolve())


def _place_for(path: Path, folders: ExitStack) -> Path:
    target = path.resolve()
    with writing_to(path):
        if not target.parent.is_dir():
            raise OSError(f"it must be in a folder that exists, unlike {target.parent}")
        if target.exists():
            _check_replaceable(target, is_store=format_of(path) == ".zarr")
        folder = folders.enter_context(tempfile.TemporaryDirectory(prefix=".sc-umapx-", dir=target.parent))
        place = Path(folder, path.name if path.suffix else f"{path.name}.png")
        place.mkdir() if format_of(path) == ".zarr" else place.touch()
    return place


def _check_replaceable(target: Path, *, is_store: bool) -> None:
    if is_store:
        names = {child.name for child in target.iterdir()} if target.is_dir() else {target.name}
        if names and not names & {"zarr.json", ".zgroup"}:
            raise OSError("something other than a zarr store has that name; choose another")
    elif not target.is_file():
        raise OSError("it must be a file, and something else has that name")
    if not os.access(target, os.W_OK):
        raise OSError("it is write-protected; remove it, or choose another name")


def _finish(draft: Path, target: Path) -> None:
    """Bring a draft to the disk, and give it the permissions of what it replaces."""
    for path in draft.rglob("*") if draft.is_dir() else [draft]:
        if path.is_file():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
    if target.exists():
        status = target.stat()
        # Anyone may choose among their own groups, but only root may give a file away.
        for owner in ((-1, status.st_gid), (status.st_uid, -1)) if os.name == "posix" else ():
            with suppress(OSError):
                os.chown(draft, *owner)
        shutil.copystat(target, draft)  # with access control lists, unlike `copymode`
        os.utime(draft)


def _move(draft: Path, target: Path) -> None:
    if not target.is_dir():
        draft.replace(target)
        return
    # No system renames one folder over another that has files.
    earlier = target.rename(draft.with_suffix(".earlier"))
    try:
        draft.rename(target)
    except OSError:
        earlier.rename(target)
        raise
