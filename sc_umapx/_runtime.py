"""What every public function shares: seeds, threads, memory, progress, warnings and checks of numbers."""

import os
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from numbers import Real
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from .core.backend.workers import Workers

type Seed = int | Sequence[int] | np.random.Generator | np.random.RandomState | np.random.SeedSequence | None
QUIET_SECONDS = 2.0
# The measured peak of a graph and its layout, beyond the input itself.
BYTES_PER_NEIGHBOR, BYTES_PER_FEATURE, BYTES_PER_CELL = 44, 5, 200
# Less than importing the dependencies takes, so not worth asking the system about.
SMALL_REQUEST = 1 << 27
OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def warn(message: str) -> None:
    """Warn from the first line outside this package."""
    warnings.warn(message, UserWarning, skip_file_prefixes=(f"{Path(__file__).parent}{os.sep}",))


def whole_number(name: str, value: Any, least: int) -> int:
    """Return a parameter as an int, or raise an error that names it."""
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value).is_integer():
        raise TypeError(f"`{name}` must be a whole number, not {value!r}.")
    if value < least:
        raise ValueError(f"`{name}` must be at least {least}, not {value}.")
    return int(value)  # type: ignore[call-overload]


def real_numbers(**parameters: Any) -> dict[str, float]:
    """Return parameters as floats, or raise an error that names the one that is no number."""
    for name, value in parameters.items():
        if not isinstance(value, Real):
            raise TypeError(f"`{name}` must be a number, not {value!r}.")
    return {name: float(value) for name, value in parameters.items()}


def resolve_seed(rng: Seed) -> int:
    """Return the one integer that stands for a seed or a generator. No seed means 0."""
    if isinstance(rng, np.random.RandomState):
        return int(rng.randint(2**31 - 1))
    if rng is None or isinstance(rng, Real | str):
        return whole_number("rng", 0 if rng is None else rng, 0) % 2**63
    return int(np.random.default_rng(rng).integers(2**31 - 1))


def n_threads(n_jobs: int | None) -> int:
    """Return how many threads to run: never more than affinity, cgroup and Slurm allow."""
    allowed: int = joblib.cpu_count()
    if (granted := os.environ.get("SLURM_CPUS_PER_TASK", "")).isdecimal():
        allowed = min(allowed, int(granted) or allowed)
    wanted = -1 if n_jobs is None else whole_number("n_jobs", n_jobs, -sys.maxsize)
    if wanted == 0:
        raise ValueError("`n_jobs` cannot be 0. Pass a number of threads, or None for all CPUs.")
    return min(wanted, allowed) if wanted > 0 else max(1, allowed + 1 + wanted)


def graph_bytes(n_cells: int, k: int, n_features: int = 0) -> int:
    """Return the memory that finding and laying out `k` neighbors a cell takes at its peak."""
    return n_cells * (BYTES_PER_NEIGHBOR * k + BYTES_PER_FEATURE * n_features + BYTES_PER_CELL)


def check_memory(n_bytes: int, what: str, remedy: str) -> None:
    """Refuse work that could not fit even if nothing else ran, since the system would kill it late."""
    if n_bytes > SMALL_REQUEST and n_bytes > (limit := memory_limit()):
        raise MemoryError(
            f"{what} needs about {n_bytes / 1e9:,.1f} GB of memory, and this process may use "
            f"{limit / 1e9:,.1f} GB. {remedy}"
        )


def memory_limit() -> int:
    """Return the machine's memory, or the lower limit that a container or Slurm has set."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # version 1 or 2
        # A job's limit is set on a group above the process's own.
        for folder in (own := Path(group.lstrip("/")), *own.parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                limits.append(int((CGROUP_ROOT / controllers / folder / name).read_text()))
    return min(limits)


@contextmanager
def working(n_jobs: int | None) -> Iterator[Workers]:
    """Give threads whose progress shows as a bar, once the work has lasted and someone may watch."""
    began, bar = time.monotonic(), None
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())

    def report(stage: str, done: float) -> None:
        nonlocal bar
        if not is_watched or time.monotonic() - began < QUIET_SECONDS:
            return
        if bar is None:
            from tqdm import tqdm

            layout = "{desc} {percentage:3.0f}%|{bar}|"
            bar = stack.enter_context(
                tqdm(desc=stage, total=1.0, initial=done, bar_format=layout, leave=False, miniters=0)
            )
        bar.set_description_str(stage, refresh=False)
        bar.n = done
        bar.update(0)

    with ExitStack() as stack:
        yield stack.enter_context(Workers(n_threads(n_jobs), report))
