import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag

from sgm_jax.study.graphs import chain, diamond, grid, hub, scale_free, star


def graph_of(precision):
    return nx.from_numpy_array((precision != 0) & ~np.eye(len(precision), dtype=bool))


@pytest.mark.parametrize("p", [1, 4, 100])
@pytest.mark.parametrize("build", [chain, grid, star, hub, scale_free])
def test_defaults_are_symmetric_and_positive_definite(build, p):
    precision = build(p)
    assert precision.shape == (p, p)
    assert precision.dtype == np.float64
    assert_array_equal(precision, precision.T)
    assert np.linalg.eigvalsh(precision)[0] > 0


@pytest.mark.parametrize(
    ("build", "graph"), [(chain, nx.path_graph(16)), (grid, nx.grid_2d_graph(4, 4))]
)
def test_lattices_accept_every_positive_definite_strength(build, graph):
    adjacency = nx.to_numpy_array(graph)
    limit = 1 / np.linalg.eigvalsh(adjacency)[-1]
    assert_array_equal(build(16, 0.999 * limit), np.eye(16) - 0.999 * limit * adjacency)
    with pytest.raises(ValueError, match="positive definite"):
        build(16, -1.001 * limit)


@pytest.mark.parametrize("rho", [-0.6, 0.3])
@pytest.mark.parametrize("build", [star, hub, scale_free])
def test_covariance_on_a_forest_decays_with_distance(build, rho):
    precision = build(25, rho=rho)
    graph = graph_of(precision)
    assert nx.is_forest(graph)
    assert_allclose(np.linalg.inv(precision), rho ** nx.floyd_warshall_numpy(graph), atol=1e-12)


def test_star_leaves_the_nodes_beyond_its_degree_isolated():
    assert list(graph_of(star(4)).edges) == [(0, 1), (0, 2), (0, 3)]
    assert_array_equal(star(7, degree=3), block_diag(star(4), np.eye(3)))


def test_hub_is_disjoint_stars():
    assert_array_equal(hub(10, degree=3), block_diag(star(4), star(4), star(2)))


def test_scale_free_is_a_seeded_tree_that_attaches_by_degree():
    assert_array_equal(scale_free(30, seed=1), scale_free(30, seed=1))
    assert not np.array_equal(scale_free(30, seed=1), scale_free(30, seed=2))
    tree = graph_of(scale_free(1000))
    assert nx.is_tree(tree)
    # Two thirds of the nodes are leaves in the limit; uniform attachment would give a half.
    assert nx.degree_histogram(tree)[1] / 1000 == pytest.approx(2 / 3, abs=0.04)


def test_diamond_has_its_covariance_and_one_missing_edge():
    rho = 0.3
    covariance = [
        [1, rho, rho, 2 * rho**2],
        [rho, 1, 0, rho],
        [rho, 0, 1, rho],
        [2 * rho**2, rho, rho, 1],
    ]
    assert_allclose(np.linalg.inv(diamond(rho)), covariance, atol=1e-14)
    assert np.argwhere(diamond(rho) == 0).tolist() == [[0, 3], [3, 0]]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: chain(0), "positive integer"),
        (lambda: chain(2.5), "positive integer"),
        (lambda: chain(5, np.nan), "strength"),
        (lambda: grid(10), "square, such as 9 or 16"),
        (lambda: star(4, rho=1.0), "positive definite"),
        (lambda: star(4, degree=4), "degree"),
        (lambda: star(4, degree=2.0), "degree"),
        (lambda: hub(4, degree=-1), "degree"),
        (lambda: scale_free(4, rho=np.nan), "rho"),
        (lambda: diamond(0.71), "positive definite"),
    ],
)
def test_bad_arguments_are_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
