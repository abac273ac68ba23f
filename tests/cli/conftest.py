from pathlib import Path

import pytest
from files import POINTS, study, write
from helpers import embedded


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Work beside an input, and an earlier output that a failure must not cost."""
    embedded(POINTS)  # compiling says so on standard error
    monkeypatch.chdir(tmp_path)
    write(study(), "in.h5ad")
    Path("out.h5ad").write_text("an earlier result")
