import numpy as np
import pytest

from sc_umapx.core.backend.approx import expm1, log, whole_power


def test_log_matches_numpys():
    values = np.geomspace(1e-300, 1e300, 10_001)
    np.testing.assert_allclose(log(values), np.log(values), rtol=0, atol=1e-9)


def test_expm1_matches_numpys():
    values = np.geomspace(1e-9, 30, 1001)
    np.testing.assert_allclose(expm1(values), np.expm1(values), rtol=1e-5)


@pytest.mark.parametrize("exponent", [1, 2, 7, 256])
def test_whole_powers_match_numpys(exponent):
    values = np.linspace(0.1, 1, 10)
    np.testing.assert_allclose(whole_power(values, exponent), values**exponent, rtol=1e-12)
