"""What must hold for any input, over shapes that are not multiples of the vector width."""

import numpy as np
from helpers import as_bytes, neighbored, recall
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import sc_umapx as ux
from sc_umapx.core.arrays import Graph
from sc_umapx.core.backend.workers import Workers
from sc_umapx.core.fingerprint import fingerprint
from sc_umapx.core.graph.fuzzy import Calibration, fuzzy_graph
from sc_umapx.core.graph.symmetric import symmetrise
from sc_umapx.core.layout.embed import lay_out
from sc_umapx.core.layout.options import LayoutOptions
from sc_umapx.core.neighbors.metric import Metric
from sc_umapx.core.neighbors.search import nearest_neighbors

seeded = settings(derandomize=True, deadline=None, database=None)
metrics = st.sampled_from(["euclidean", "cosine", "correlation"])
DRAWS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape),
    "ties": lambda rng, shape: rng.integers(3, size=shape),
    "twins": lambda rng, shape: rng.normal(size=shape)[rng.integers(1 + shape[0] // 8, size=shape[0])],
    "clusters": lambda rng, shape: rng.normal(size=shape) + 50 * rng.integers(4, size=(shape[0], 1)),
}


def ragged(least, most):
    return st.integers(least, most).map(lambda count: count + (count % 16 == 0))


@st.composite
def problems(draw, n_cells, least_features=1):
    """Return points, and a number of neighbors that they allow."""
    shape = draw(n_cells), draw(ragged(least_features, 70))
    values = DRAWS[draw(st.sampled_from(list(DRAWS)))](np.random.default_rng(draw(st.integers(0, 999))), shape)
    scale = draw(st.sampled_from([1, 1e-20, 1e20]))
    return (values * scale).astype(np.float32), draw(st.integers(2, min(shape[0], 70)))


def check_graph_and_layout(adata, k, n_components):
    graph, distances = adata.obsp["connectivities"], adata.obsp["distances"]
    assert (graph != graph.T).nnz == 0
    assert ((graph.data > 0) & (graph.data <= 1)).all()
    assert not graph.diagonal().any()
    assert graph.max(axis=1).toarray().min() > 1 - 1e-6
    assert (np.diff(distances.indptr) == k - 1).all()
    with_self = np.column_stack([distances.indices.reshape(-1, k - 1), np.arange(adata.n_obs)])
    assert (np.diff(np.sort(with_self), axis=1) > 0).all()
    assert with_self.min() >= 0
    assert np.isfinite(distances.data).all()
    ux.tl.umap(adata, n_components=n_components, maxiter=18)
    assert np.isfinite(adata.obsm["X_umap"]).all()


@settings(seeded, max_examples=60)
@given(problems(ragged(2, 1100)), metrics, st.integers(1, 3))
def test_any_small_input_gives_a_sound_graph_and_layout(problem, metric, n_components):
    points, k = problem
    check_graph_and_layout(neighbored(points, k, metric=metric), k, n_components)


@settings(seeded, max_examples=60)
@given(problems(ragged(2, 1100)))
def test_the_exact_search_equals_brute_force(problem):
    assert recall(neighbored(*problem)) == 1


@settings(seeded, max_examples=8)
@given(problems(ragged(10_001, 12_000)))
def test_any_large_input_gives_a_sound_graph_and_layout(problem):
    adata = neighbored(*problem)
    assert recall(adata) > 0.97
    check_graph_and_layout(adata, problem[1], 2)


@settings(seeded, max_examples=8)
@given(problems(ragged(2, 3000) | ragged(10_001, 14_000)), metrics, st.sampled_from([2, 3, 7, 64]))
def test_the_number_of_threads_changes_no_bit(problem, metric, n_threads):
    (points, k), results = problem, []
    for count in (1, n_threads):
        with Workers(count) as workers:
            found = nearest_neighbors(points, Metric(metric), k - 1, 0, workers)
            graph = fuzzy_graph(found, Calibration(), workers)
            positions = lay_out(graph, "spectral", None, LayoutOptions(0.58, 1.33, maxiter=12), 0, workers)[0]
        results.append([as_bytes(part) for part in (found.indices, found.distances, *graph, positions)])
    assert results[0] == results[1]


@settings(seeded, max_examples=30)
@given(ragged(1, 5000), st.integers(0, 20_000), st.sampled_from([0, 0.25, 1]))
def test_symmetrising_is_the_fuzzy_union_mixed_with_the_intersection(n_cells, n_edges, mix):
    rng = np.random.default_rng(n_edges)
    ends = rng.integers(n_cells, size=(2, n_edges))
    directed = sparse.csr_matrix((np.ones(n_edges), tuple(ends)), (n_cells, n_cells))
    directed.data = rng.uniform(0.01, 1, directed.nnz)
    both = directed.multiply(directed.T)
    found = symmetrise(Graph.from_csr(directed), mix, Workers()).to_csr()
    assert found.has_canonical_format
    assert found.data.all()
    assert abs(found - mix * (directed + directed.T - both) - (1 - mix) * both).max() < 1e-6


@settings(seeded, max_examples=40)
@given(problems(ragged(2, 300)), st.data())
def test_a_fingerprint_ignores_the_container_and_notices_any_change(problem, data):
    points, workers = problem[0], Workers()
    before = fingerprint(points, workers)
    for same in (points.astype(float), np.asfortranarray(points), sparse.csr_matrix(points), points[::-1]):
        assert fingerprint(same, workers) == before
    place = tuple(data.draw(st.integers(0, length - 1)) for length in points.shape)
    points[place] = np.nextafter(points[place], np.float32(np.inf))
    assert fingerprint(points, workers) != before
