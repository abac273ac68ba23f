"""scanpy's present names for slots and arguments, its older ones, and its settings."""

import inspect

import matplotlib.pyplot as plt
import numpy as np
import pytest
import scanpy as sc
from anndata import AnnData
from anndata.acc import A
from helpers import as_bytes, blobs, cells, output_of, purity, python, refused
from mudata import MuData
from mudata.acc import A as M

import sc_umapx as ux
from sc_umapx.cli import main

(POINTS, TYPES), OTHER = blobs(), blobs(seed=1)[0]


@pytest.fixture
def adata():
    adata = AnnData(OTHER, cells(POINTS, TYPES).obs, layers={"fit": POINTS}, obsm={"latent": POINTS})
    yield adata
    plt.close("all")


@pytest.mark.parametrize(
    "use", [A.obsm["latent"], "obsm.latent", "latent", A.layers["fit"], "layers.fit", ["latent"]]
)
def test_every_spelling_of_a_view_gives_one_graph_and_one_map(adata, use):
    expected = cells(POINTS)
    ux.tl.umap(expected)
    assert as_bytes(ux.tl.umap(adata, use=use, out=True)) == as_bytes(expected.obsm["X_umap"])
    assert as_bytes(ux.tl.umap(adata, rep=use, out=True)) == as_bytes(expected.obsm["X_umap"])
    ux.pp.neighbors(adata, use=use)
    assert as_bytes(adata.obsp) == as_bytes(expected.obsp)


def test_mudatas_accessors_name_views_arguments_graphs_and_colours(adata):
    mdata = MuData({"rna": adata, "prot": AnnData(POINTS[:, :4], var={"var_names": list("abcd")})})
    expected = ux.pp.neighbors(mdata, use=["rna:latent", "prot", "rna:cell_type"], weights={"prot": 2}, out=True)
    for use in (
        [M.mod["rna"].obsm["latent"], M.mod["prot"], M.mod["rna"].obs["cell_type"]],
        ["mod.rna.obsm.latent", "mod.prot.X", "mod.rna.obs.cell_type"],
    ):
        found = ux.pp.neighbors(mdata, use=use, weights={use[1]: 2}, out=True)
        assert as_bytes(found.connectivities) == as_bytes(expected.connectivities)
    for part in mdata.mod.values():
        ux.pp.neighbors(part)
    by_accessor = ux.pp.coalesce(mdata, [M.mod[name].obsp["connectivities"] for name in mdata.mod], out=True)
    assert as_bytes(by_accessor.connectivities) == as_bytes(ux.pp.coalesce(mdata, out=True).connectivities)
    ux.tl.umap(mdata)
    ax = ux.pl.query(mdata, mdata, color=M.mod["prot"].X[:, "b"], sort_order=False, show=False)
    np.testing.assert_array_equal(ax.collections[-1].get_array(), POINTS[:, 1])


@pytest.mark.parametrize(
    "out", [A.obsp["mine"], "obsp.mine", {"connectivities": A.obsp["mine"], "distances": A.obsp["far"]}]
)
def test_out_writes_scanpys_slots_which_use_finds(adata, out):
    sc.pp.neighbors(theirs := adata.copy(), use=A.obsm["latent"], out=out)
    ux.pp.neighbors(adata, use=A.obsm["latent"], out=out)
    assert adata.obsp.keys() == theirs.obsp.keys()
    assert {**adata.uns["mine"], "sc_umapx": None} == {**theirs.uns["mine"], "sc_umapx": None}
    ux.tl.umap(adata, use=A.obsp["mine"], out=A.obsm["map"])
    assert purity(adata.obsm["map"], TYPES) == 1
    assert adata.uns["map"]["params"]["min_dist"] == 0.5
    scores = ux.metrics.quality(adata, A.obsm["map"], label_key=A.obs["cell_type"], use="obsp.mine")["value"]
    assert scores["label_purity"] == 1
    ux.tl.ingest(
        adata=(query := adata.copy()), adata_ref=adata, obs=A.obs["cell_type"], basis="obsm.map", out="obsm.new"
    )
    assert purity(query.obsm["new"], query.obs["cell_type"]) == 1


def test_out_true_writes_nothing(adata):
    before = as_bytes(adata)
    connectivities, distances = ux.pp.neighbors(adata, out=True)
    assert connectivities.shape == distances.shape == (adata.n_obs, adata.n_obs)
    assert ux.tl.umap(adata, sketch=100, out=True).shape == (adata.n_obs, 2)
    assert as_bytes(adata) == before


def test_the_older_names_mean_the_present_ones(adata):
    older = ux.pp.neighbors(adata, use_rep="latent", key_added="mine", copy=True)
    older = ux.tl.umap(adata=older, neighbors_key="mine", random_state=3, key_added="map", copy=True)
    assert not adata.obsp
    ux.pp.neighbors(adata, use=A.obsm["latent"], out="mine")
    ux.tl.umap(adata, use=A.obsp["mine_connectivities"], rng=3, out=A.obsm["map"])
    assert as_bytes(older) == as_bytes(adata)
    mapped = ux.tl.ingest(
        query=adata, reference=adata, basis="map", use_rep="latent", neighbors_key="mine", copy=True
    )
    assert as_bytes(mapped) == as_bytes(ux.tl.ingest(adata, older, basis="map", inplace=False))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"use": "latent", "use_rep": "latent"}, "either `use_rep` or `use`"),
        ({"out": True, "copy": True}, "either `copy=True` or `out=True`"),
        ({"out": A.obsp["map"]}, "`out` must name a key of `obsm`"),
        ({"use": A.varm["PCs"]}, "a slot with a row a cell"),
        ({"use": M.mod["rna"].X}, r"mod\['rna'\].*is missing"),
    ],
)
def test_a_slot_of_the_wrong_kind_or_named_twice_is_refused(adata, arguments, message):
    with refused(adata, (TypeError, ValueError, KeyError), message):
        ux.tl.umap(adata, **arguments)


@pytest.mark.parametrize(
    ("name", "same"),
    [
        ("auto", "multilevel"),
        ("recursive", None),
        ("tswspectral", "spectral"),
        (A.obsm["latent"], POINTS),
        ("obsm.latent", "latent"),
    ],
)
def test_scanpys_starts(adata, name, same):
    found, expected = (
        ux.tl.umap(adata, init_pos=start, compatibility_layout=False, out=True) for start in (name, same)
    )
    np.testing.assert_array_equal(found, expected)


def test_any_seed_of_numpys_is_one_seed(adata):
    seeds = ([1, 2], np.random.default_rng([1, 2]), np.random.SeedSequence([1, 2]), np.random.PCG64([1, 2]))
    assert len({ux.tl.umap(adata, rng=rng, maxiter=9, out=True).tobytes() for rng in seeds}) == 1


def test_signatures_can_be_read_without_mudata():
    code = """
        import inspect, sys, sc_umapx as ux
        functions = [getattr(part, name) for part in (ux.pp, ux.tl, ux.pl) for name in part.__all__]
        assert all(inspect.signature(function) and "\\n{" not in function.__doc__ for function in functions)
        assert "mudata" not in sys.modules
    """
    output_of(python(code))
    theirs = inspect.signature(sc.tl.ingest).parameters.keys() - {"kwargs"}
    assert theirs <= inspect.signature(ux.tl.ingest).parameters.keys()


@pytest.mark.parametrize(("n_pcs", "expected"), [(50, "X"), (5, "X_pca")])
def test_the_default_representation_follows_scanpys_setting(adata, monkeypatch, n_pcs, expected):
    monkeypatch.setattr(sc.settings, "N_PCS", n_pcs)
    adata.obsm["pca"], adata.obsm["X_pca"] = blobs(seed=2)[0], POINTS
    ux.pp.neighbors(adata)
    assert adata.uns["neighbors"]["sc_umapx"]["view"]["name"] == expected
    assert abs(adata.obsp["connectivities"] - sc.pp.neighbors(adata, out=True).connectivities).max() < 1e-3


def test_slots_plots_and_the_demo_follow_scanpys_next_preset(monkeypatch, tmp_path):
    monkeypatch.setattr(sc.settings, "preset", sc.Preset.ScanpyV2Preview)
    reference, query = (AnnData(np.tile(POINTS, 6), cells(POINTS, TYPES).obs) for _ in range(2))
    with pytest.warns(UserWarning, match=r"obsm\['pca'\]` is missing"):
        ux.tl.umap(reference)
    ux.tl.ingest(query, reference, "cell_type")
    assert set(reference.obsm) == set(query.obsm) == {"pca", "umap"}
    assert list(query.obs["cell_type"]) == list(reference.obs["cell_type"])
    assert ux.pl.query(query, reference, color="cell_type", show=False).get_legend()
    assert main(["demo", "--plot", str(tmp_path / "demo.png")]) == 0
    plt.close("all")
