import numpy as np
import pytest

from sc_umapx.core.layout.geometry import Geometry


def test_torus_distances_go_the_shorter_way_round():
    distance = Geometry("torus").distances(np.array([0.1, 1.0]), np.array([2 * np.pi - 0.2, 1.4]))
    assert distance == pytest.approx(0.5)


def test_poincare_distances_match_the_textbook_formula():
    left, right = np.random.default_rng(0).uniform(-0.7, 0.7, (2, 100, 2))
    room = (1 - (left**2).sum(axis=1)) * (1 - (right**2).sum(axis=1))
    expected = np.arccosh(1 + 2 * ((left - right) ** 2).sum(axis=1) / room)
    np.testing.assert_allclose(Geometry("poincare").distances(left, right), expected)
