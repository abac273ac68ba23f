import flowio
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


def data_set(columns, version="3.2", order="<", *, has_next=False, **keywords):
    """Return the bytes of a data set, written by the standard. A keyword that is None is left out."""
    records = np.rec.fromarrays(
        list(columns.values()), [(name, column.dtype.newbyteorder(order)) for name, column in columns.items()]
    )
    text = {"BYTEORD": "1,2,3,4" if order == "<" else "4,3,2,1", "DATATYPE": "F"}
    text |= {"PAR": len(columns), "TOT": len(records)}
    for n, (name, column) in enumerate(columns.items(), 1):
        text |= {f"P{n}N": name, f"P{n}B": 8 * column.itemsize, f"P{n}E": "0,0", f"P{n}R": 1024}
    first, last = 1024, 1023 + records.nbytes
    text |= {} if version == "2.0" else {"BEGINDATA": first, "ENDDATA": last}
    text |= {"NEXTDATA": last + 1 if has_next else 0} | keywords
    pairs = "|" + "".join(f"${key}|{value}|" for key, value in text.items() if value is not None)
    header = f"FCS{version}    " + "".join(f"{place:8}" for place in (58, 57 + len(pairs), first, last, 0, 0))
    return (header + pairs).ljust(first).encode() + records.tobytes()


@pytest.fixture
def read(tmp_path):
    def read(content, markers=("a",), **options):
        (path := tmp_path / "gut.fcs").write_bytes(content)
        return ux.datasets.read_fcs([path], markers, **options).X

    return read


FLOATS = {"a": np.float32([1.5, -2])}


@pytest.mark.parametrize("order", "<>")
def test_each_channel_has_its_own_type(read, order):
    columns = FLOATS | {"b": np.uint32([70, 1000]), "c": np.float64([0.25, 8]), "d": np.uint8([3, 255])}
    content = data_set(columns, order=order, P2DATATYPE="I", P3DATATYPE="D", P4DATATYPE="I")
    np.testing.assert_array_equal(read(content, list("abcd")), [[1.5, 70, 0.25, 3], [-2, 1000, 8, 255]])


@pytest.mark.parametrize("version", ["2.0", "3.0", "3.1"])
def test_integers_are_masked_and_put_on_the_linear_scale(read, version):
    columns = {name: np.uint16([0, 512 + 4096]) for name in ("log", "gained", "Time")}
    keywords = {"MODE": "L", "DATATYPE": "I", "P1E": "4,0", "P2G": 8, "P3G": 2, "TIMESTEP": 0.25}
    found = read(data_set(columns, version, ">", **keywords), list(columns))
    np.testing.assert_allclose(found, [[1, 0, 0], [100, 64, 128]])


def test_one_of_several_data_sets_must_be_chosen(read):
    content = b"".join(data_set({"a": np.float32([n] * n)}, has_next=n < 3) for n in (1, 2, 3))
    assert read(content, data_set=2).tolist() == [[3]] * 3
    for options in ({}, {"data_set": 3}):
        with pytest.raises(ValueError, match=r"gut\.fcs holds 3 data sets, of \[1, 2, 3\] events.*`data_set`"):
            read(content, **options)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not an FCS file"),
        (b"CD3,CD4\n1,2\n", "is not an FCS file"),
        (b"FCS3.1", "cannot be read"),
        (data_set(FLOATS)[:100], "cannot be read"),
        (data_set(FLOATS)[:-1], "ends before its last event"),
        (data_set(FLOATS)[:-4], "greater than file size"),
        (data_set(FLOATS, TOT=3), "3 events need 12 bytes"),
        (data_set(FLOATS, MODE="U"), "histograms"),
        (data_set(FLOATS, DATATYPE="A"), "unsupported type A"),
        (data_set(FLOATS, BYTEORD="3,4,1,2"), "byte order"),
        *[
            (data_set(FLOATS, **{keyword: None}), rf"lacks the keyword \${keyword}")
            for keyword in ("PAR", "TOT", "BYTEORD", "BEGINDATA", "P1B", "P1N", "P1R")
        ],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_file_is_refused_by_name(read, content, message):
    with pytest.raises(ValueError, match=rf"^gut\.fcs .*{message}"):
        read(content)


def test_markers_are_found_as_words_in_longer_names(write_fcs):
    names = ["161Dy_CD38", "170Er_CD3", "CD45.1", "CD45 FITC", "173Yb_HLA-DR", "FoxP3", "CD4_bead", "CD4"]
    adata = ux.datasets.read_fcs([write_fcs("a", [range(8)], names)], ["CD3", "CD45", "HLA-DR", "Foxp3", "CD4"])
    assert adata.X.tolist() == [[1, 3, 4, 5, 7]]
    assert adata.varm["channels"]["a"].tolist() == [names[at] for at in (1, 3, 4, 5, 7)]


def test_ambiguous_markers_are_refused_until_an_alias_decides(write_fcs):
    files = [write_fcs("a", [[1, 2, 3]], ["89Y_CD45", "115In_CD45", "167Er_CD197_CCR7"])]
    with pytest.raises(ValueError, match=r"a\.fcs, 'CD45' could be any of.*aliases=\{'89Y_CD45': 'CD45'\}"):
        ux.datasets.read_fcs(files, ["CD45"])
    with pytest.raises(ValueError, match="are all the channel '167Er_CD197_CCR7'"):
        ux.datasets.read_fcs(files, ["CD197", "CCR7"])
    assert ux.datasets.read_fcs(files, ["CD45"], aliases={"115In_CD45": "CD45"}).X.tolist() == [[2]]


@pytest.mark.filterwarnings("ignore:.*incorrect data offset")
def test_real_files_are_read_as_flowio_reads_them(real_data):
    paths = sorted((real_data / "downloads").glob("*/*.fcs"))
    assert paths
    for path in paths:
        theirs = flowio.FlowData(path, ignore_offset_error=True)
        names = [name.strip() or own for name, own in zip(theirs.pns_labels, theirs.pnn_labels, strict=True)]
        markers = list(dict.fromkeys(names))
        expected = theirs.as_array()[:, [names.index(marker) for marker in markers]]
        np.testing.assert_array_equal(ux.datasets.read_fcs([path], markers).X, expected.astype(np.float32))
