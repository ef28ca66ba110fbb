import numpy as np

from nkd.training.forward_selection import ForwardSelection


def test_gain_equals_reduction_in_least_squares_error():
    rng = np.random.default_rng(0)
    candidates, target = rng.normal(size=(5, 20)), rng.normal(size=20)

    def compute_error(indices):
        coefficients = np.linalg.lstsq(candidates[indices].T, target, rcond=None)[0]
        return np.square(coefficients @ candidates[indices] - target).sum()

    selection = ForwardSelection(candidates, target[:, None], ridge=1e-12)
    selection.select(3)
    selection.select(0)
    expected = [compute_error([3, 0]) - compute_error([3, 0, index]) for index in range(5)]
    np.testing.assert_allclose(selection.gains, expected, atol=1e-9)
