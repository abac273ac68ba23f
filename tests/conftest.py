import os
from pathlib import Path

import matplotlib as mpl
import pytest

mpl.use("agg")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, which users do not have."""
    if not (folder := os.environ.get("SC_UMAPX_TEST_DATA")):
        pytest.skip("SC_UMAPX_TEST_DATA does not name a folder of real data sets")
    return Path(folder)
