import flowio
import numpy as np
import pytest


@pytest.fixture
def write_fcs(tmp_path):
    def write(name, events, markers):
        path = tmp_path / f"{name}.fcs"
        with path.open("wb") as file:
            channels = [f"channel {i}" for i in range(len(markers))]
            flowio.create_fcs(file, np.ravel(events).tolist(), channels, markers)
        return path

    return write
