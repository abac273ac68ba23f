import pytest
from helpers import blobs, cells

import sc_umapx as ux


@pytest.fixture(scope="session")
def _embedded():
    adata = cells(*blobs(apart=1.5))
    ux.tl.umap(adata)
    return adata


@pytest.fixture
def adata(_embedded):
    """Four clusters that touch, with their graph and UMAP."""
    return _embedded.copy()
