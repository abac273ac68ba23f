"""A failure is one line in the command's terms, and costs no file."""

import os
import shutil
import signal
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from files import POINTS, contents, elements, run, study, write
from helpers import cells, output_of, python
from paired import as_mudata, paired

import sc_umapx as ux
from sc_umapx.cli import elements as element_module
from sc_umapx.cli.signals import STOPPING

needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals and limits")
INGEST = "ingest in.h5ad --reference atlas.h5ad"


@pytest.fixture
def odd_files():
    Path("truncated.h5ad").write_bytes(Path("in.h5ad").read_bytes()[:50_000])
    Path("table.h5ad").write_text("a,b\n1,2\n")
    Path("folder.h5ad").mkdir()
    Path("photos.zarr").mkdir()
    Path("photos.zarr/cat.png").write_text("not ours to delete")
    os.link("in.h5ad", "link.h5ad")
    write(cells(POINTS * np.nan), "nan.h5ad")
    write(cells(POINTS[:1]), "one.h5ad")
    write(cells(POINTS), "in.zarr")
    write(atlas := ux.tl.umap(study(), copy=True), "atlas.h5ad")
    del atlas.obsm["X_pca"]
    write(atlas[::2].copy(), "subset.h5ad")
    write(as_mudata(paired(50)), "stale.h5mu")
    shutil.copy("stale.h5mu", "modalities.h5ad")
    with h5py.File("stale.h5mu", "r+") as file:
        del file["mod/rna"], file["mod/prot/obs/_index"]
        file["mod/prot/obs/_index"] = [f"renamed{number}" for number in range(50)]
    with h5py.File("other.h5ad", "w") as file:
        file["matrix/data"] = POINTS
    with h5py.File(shutil.copy("in.h5ad", "linked.h5ad"), "r+") as file:
        del file["obsp"]
        file["obsp"] = h5py.ExternalLink("in.h5ad", "obsp")


def assert_fails(capsys, line, message, status=1):
    before = contents()
    assert run(line) == status, line
    (said,) = capsys.readouterr().err.splitlines()
    assert said.startswith("sc-umapx: error: ")
    assert message in said
    assert contents() == before


@pytest.mark.usefixtures("odd_files")
def test_bad_files_and_names_are_refused_before_the_work(capsys, monkeypatch):
    for name in ("umap", "ingest"):
        monkeypatch.setattr(ux.tl, name, lambda *_, **__: pytest.fail("the work began"))
    for line, message in {
        "embed absent.h5ad -o out.h5ad": "absent.h5ad is not a file",
        "embed absent.zarr -o out.zarr": "absent.zarr is not a folder",
        "embed truncated.h5ad -o out.h5ad": "truncated.h5ad is not a whole .h5ad file",
        "embed table.h5ad -o out.h5ad": "table.h5ad is not a whole .h5ad file",
        "embed other.h5ad -o out.h5ad": "other.h5ad is not a whole .h5ad file",
        "embed photos.zarr -o out.zarr": "photos.zarr is not a whole .zarr",
        "embed modalities.h5ad -o out.h5ad": "it is an .h5mu file by its content",
        "embed stale.h5mu -o out.h5mu": "other cells than its modalities",
        "embed linked.h5ad -o out.h5ad": "keeps obsp in another file",
        "embed cells.loom -o out.h5ad": "must end in .h5ad, .h5mu or .zarr",
        "embed in.h5ad -o out.txt": "--output must end in .h5ad for a copy of in.h5ad, or in .csv",
        "embed in.h5ad -o out.zarr": "--output must end in .h5ad",
        "embed in.h5ad -o in.h5ad": "is the input",
        "embed in.h5ad -o link.h5ad": "is the input",
        "embed in.zarr -o in.zarr/obsm/umap.csv": "lies in the other",
        "embed in.zarr -o photos.zarr": "something other than a zarr store",
        "embed in.h5ad -o absent/out.h5ad": "a folder that exists",
        "embed in.h5ad -o folder.h5ad": "must be a file",
        f"embed in.h5ad -o {'long' * 70}.h5ad": "cannot write long",
        "embed in.h5ad -o out.h5ad --plot in.h5ad": "is the input",
        "embed in.h5ad -o out.h5ad --plot out.h5ad": "the same file",
        "embed in.h5ad -o out.h5ad --plot absent/umap.png": "a folder that exists",
        "embed in.h5ad -o out.h5ad --color cell_type": "--color needs --plot",
        "embed in.h5ad -o out.h5ad --plot umap.png --color leiden": "leiden is neither a gene nor",
        "embed in.h5ad -o out.h5ad --plot umap.png --n-components 1": "at least two components",
        "embed in.h5ad -o out.h5ad --plot umap.doc": "not .doc",
        f"{INGEST} -o atlas.h5ad": "is the input",
        f"{INGEST} -o out.h5ad --obs G2/M": "has a slash",
    }.items():
        assert_fails(capsys, line, message)


@pytest.mark.usefixtures("odd_files")
def test_the_librarys_errors_name_options(capsys):
    for line, message in {
        "embed nan.h5ad": "NaN",
        "embed one.h5ad": "at least 2 cells, and it has 1.",
        "embed subset.h5ad": "Build a new graph with --use.",
        "embed in.h5ad --use-rep X_scvi": "is missing. Compute it, or set --use to",
        "embed in.h5ad --use X_pca --use X_pca": "twice. To make it count more, use --weight.",
        "embed in.h5ad --use X_pca --use X --weight 1": "--weight has 1 items for 2 views",
        "embed in.h5ad --use X_other --use X --n-pcs 3": "Leave out --n-pcs.",
        "embed atlas.h5ad --use X_umap": "Choose another view with --use.",
        "embed in.h5ad --min-dist -1": "--min-dist must be between 0 and 2, not",
        "embed in.h5ad --n-neighbors 1": "--n-neighbors must be at least 2",
        "embed in.h5ad --n-pcs 99": "--n-pcs is 99",
        "embed in.h5ad --n-components 0": "--n-components must be",
        "embed in.h5ad --seed -1": "--seed must be at least 0",
        "embed in.h5ad --sketch 1": "--sketch must be at least 2",
        "embed in.h5ad --n-jobs 0": "--n-jobs cannot be 0. Pass a number of threads, or leave it out",
        "ingest atlas.h5ad --reference in.h5ad": "Run `sc-umapx embed`, or set --basis to",
        f"{INGEST} --obs leiden": "Set --obs to one of ['cell_type', 'depth', 'note']",
        f"{INGEST} --batch donor": "Set --batch to",
        f"{INGEST} --min-confidence 2": "--min-confidence must be between",
        "ingest nan.h5ad --reference atlas.h5ad": "the query's `obsm['X_pca']` has NaN",
    }.items():
        assert_fails(capsys, f"{line} -o out.h5ad", message)


def test_a_bad_command_line_is_one_line(capsys):
    assert_fails(capsys, "embed in.h5ad", "-o/--output; see `sc-umapx embed --help`", status=2)


def test_an_unforeseen_error_is_one_line(capsys, monkeypatch):
    monkeypatch.setattr(ux.tl, "umap", lambda *_, **__: [][0])
    assert_fails(capsys, "embed in.h5ad -o out.h5ad", "IndexError: list index out of range")


def test_a_write_protected_output_is_refused(capsys, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write to anything
    assert_fails(capsys, "embed in.h5ad -o out.h5ad", "write-protected")


@needs_posix
@pytest.mark.parametrize(
    ("source", "output", "room"),
    [
        ("in.h5ad", "out.h5ad", -9000),
        ("in.h5ad", "out.h5ad", 9000),
        ("in.zarr", "out.zarr", 0),
        ("in.zarr", "out.csv", 0),
    ],
)
def test_a_full_disk_is_one_line_and_changes_no_file(source, output, room):
    write(cells(POINTS[:, :2]), "in.zarr")
    limit = Path(source).stat().st_size + room if room else 8000
    code = f"""
        import resource, runpy
        resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
        runpy.run_module("sc_umapx", run_name="__main__")
    """
    before, process = contents(), python(code, "embed", source, "-o", output, PYTHONDONTWRITEBYTECODE="1")
    errors = process.communicate(timeout=300)[1]
    assert (process.returncode, errors) == (1, f"sc-umapx: error: cannot write {output}: File too large\n")
    assert contents() == before


def run_with_signal(monkeypatch, owner, name, number, line, handler=signal.default_int_handler):
    """Run the command, and send a signal after each call of a function."""
    function = getattr(owner, name)

    def interrupted(*arguments, **options):
        result = function(*arguments, **options)
        signal.raise_signal(number)
        return result

    previous = signal.signal(number, handler)  # a background job ignores Ctrl-C
    try:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, interrupted)
            return run(line)
    finally:
        assert signal.signal(number, previous) == handler


@pytest.mark.parametrize("number", STOPPING)
@pytest.mark.parametrize(("owner", "name"), [(ux.tl, "umap"), (element_module, "write_elem"), (os, "fsync")])
def test_an_interruption_changes_no_file(monkeypatch, capsys, number, owner, name):
    before = contents()
    assert run_with_signal(monkeypatch, owner, name, number, "embed in.h5ad -o out.h5ad") == 130
    assert capsys.readouterr().err == "sc-umapx: interrupted; nothing was written\n"
    assert contents() == before


def test_a_signal_does_not_stop_the_last_moves_halfway(monkeypatch):
    write(study(), "in.zarr")
    write(cells(POINTS), "out.zarr")
    assert run_with_signal(monkeypatch, os, "rename", signal.SIGTERM, "embed in.zarr -o out.zarr") == 0
    assert "obsm/X_umap" in elements("out.zarr")


@needs_posix
def test_a_hang_up_is_ignored_under_nohup(monkeypatch):
    assert (
        run_with_signal(monkeypatch, ux.tl, "umap", signal.SIGHUP, "embed in.h5ad -o out.h5ad", signal.SIG_IGN)
        == 0
    )


@needs_posix
@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
def test_killing_at_random_moments_damages_neither_file(suffix):
    """Each run is a fork of one warm process, so that the signals land in the work and not in the imports."""
    code = f"""
        import os, random, shutil, signal, time
        from pathlib import Path
        from files import POINTS, elements, run, write
        from helpers import cells

        source, output = Path("in{suffix}"), Path("out{suffix}")
        def stored(path):
            return [(p, p.read_bytes()) for p in sorted([path, *path.rglob("*")]) if p.is_file()]
        def start():
            if not (child := os.fork()):
                signal.signal(signal.SIGHUP, signal.SIG_DFL)
                signal.signal(signal.SIGINT, signal.SIG_DFL)
                os._exit(run(f"embed {{source}} -o {{output}}"))
            return child

        write(cells(POINTS), source)
        assert run(f"embed {{source}} -o whole{suffix}") == 0
        began = time.monotonic()
        os.waitpid(start(), 0)
        seconds, original, whole = time.monotonic() - began, stored(source), elements("whole{suffix}")
        for number in [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL] * 4:
            write(cells(POINTS[:9]), output)
            earlier, child = stored(output), start()
            time.sleep(random.uniform(0, 1.1 * seconds))
            os.kill(child, number)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            leftovers = list(Path().glob(".sc-umapx-*"))
            assert status in (0, 130, -number), status
            assert stored(source) == original
            assert number == signal.SIGKILL or not leftovers
            if not output.exists():  # killed between the two moves that replace a store
                (aside,) = leftovers[0].glob("*.earlier")
                aside.rename(output)
            if stored(output) == earlier:
                assert status != 0
            else:
                assert status != 130 and elements(output) == whole
            for folder in leftovers:
                shutil.rmtree(folder)
            print(status)
    """
    statuses = output_of(python(code)).split()
    assert len(statuses) == 16
    assert set(statuses) != {"0"}
