import numpy as np
import pytest

from nkd.nn import check_gradient

POINT = np.linspace(-1, 1, 12).reshape(3, 4)


def sum_cubes(x):
    return (x**3).sum()


def test_check_gradient_locates_injected_error():
    gradient = 3 * POINT**2
    assert check_gradient(sum_cubes, POINT, gradient)
    gradient[1, 2] += 1e-4
    check = check_gradient(sum_cubes, POINT, gradient)
    assert not check
    assert "FAILED" in str(check)
    assert "(1, 2)" in check.where


def test_random_directions_detect_error_in_untested_coordinate():
    gradient = 3 * POINT**2
    gradient[0, 0] *= 1.01
    assert not check_gradient(sum_cubes, POINT, gradient, coordinates=0)


@pytest.mark.parametrize("fill_value", [0.0, np.nan, np.inf])
def test_check_gradient_fails_zero_or_non_finite_gradient(fill_value):
    with np.errstate(invalid="ignore"):
        assert not check_gradient(sum_cubes, POINT, np.full(POINT.shape, fill_value))
