import numpy as np
import pytest

import sc_umapx as ux


def test_channels_are_matched_by_marker_across_panels(write_fcs):
    first = write_fcs("gut", [[1, 2, 3], [4, 5, 6]], ["CD3", "CD4", "CD8"])
    second = write_fcs("blood", [[7, 8]], ["CD8a", "CD3"])
    adata = ux.datasets.read_fcs([first, second], ["CD8", "CD3"], aliases={"CD8a": "CD8"})
    np.testing.assert_array_equal(adata.X, [[3, 1], [6, 4], [7, 8]])
    assert adata.X.dtype == np.float32
    assert list(adata.var_names) == ["CD8", "CD3"]
    assert list(adata.obs["sample"]) == ["gut", "gut", "blood"]


@pytest.mark.filterwarnings("error")
def test_a_file_may_state_its_datas_end_one_byte_late(write_fcs):
    file = write_fcs("a", [[1, 2], [3, 4]], ["CD3", "CD4"])
    content = file.read_bytes()
    end = int(content[34:42])
    assert content.count(b"%d" % end) == 2  # in the header and as a keyword
    file.write_bytes(content.replace(b"%d" % end, b"%d" % (end + 1)) + b"0")
    np.testing.assert_array_equal(ux.datasets.read_fcs([file], ["CD3", "CD4"]).X, [[1, 2], [3, 4]])


def test_transform_is_applied(write_fcs):
    file = write_fcs("a", [[-5], [500]], ["CD3"])
    adata = ux.datasets.read_fcs([file], ["CD3"], transform=lambda x: np.arcsinh(x / 5))
    np.testing.assert_allclose(adata.X.ravel(), np.arcsinh([-1, 100]), rtol=1e-6)


def test_a_repeated_marker_means_its_first_channel_and_an_unnamed_one_goes_by_channel(write_fcs):
    file = write_fcs("a", [[1, 2, 3]], ["CD14", "", "CD14"])
    np.testing.assert_array_equal(ux.datasets.read_fcs([file], ["CD14", "channel 1"]).X, [[1, 2]])


def test_a_missing_marker_is_named_with_its_file(write_fcs):
    with pytest.raises(ValueError, match=r"gut\.fcs has no channel for \['CD56'\].*aliases"):
        ux.datasets.read_fcs([write_fcs("gut", [[1]], ["CD3"])], ["CD3", "CD56"])


def test_bad_lists_of_files_are_refused(write_fcs):
    file = write_fcs("a", [[1]], ["CD3"])
    with pytest.raises(ValueError, match="empty"):
        ux.datasets.read_fcs([], ["CD3"])
    with pytest.raises(ValueError, match="same name"):
        ux.datasets.read_fcs([file, file], ["CD3"])
    with pytest.raises(TypeError, match="list of files"):
        ux.datasets.read_fcs(str(file), ["CD3"])
