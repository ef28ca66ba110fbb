import numpy as np
import pytest

from nkd.model.inference import MAX_SINGLE_THREAD_OPERATIONS, multiply_single_threaded


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("row_count", [0, 1, 64, 65, 4032, 1001])
@pytest.mark.parametrize("shape", [(0, 32), (16, 1), (121, 32), (121, 128), (500, 500)])
def test_multiply_single_threaded_matches_matmul(row_count, shape, order):
    rng = np.random.default_rng(0)
    inputs, weights = (
        np.asarray(rng.random((row_count, shape[0]), np.float32), order=order),
        rng.random(shape, np.float32),
    )
    np.testing.assert_allclose(multiply_single_threaded(inputs, weights), inputs @ weights, rtol=1e-5)


def test_score_rows_keeps_products_below_blas_threading_limit(detector, traffic, monkeypatch):
    operation_counts, matmul = [], np.matmul

    def record_matmul(rows, weights, out):
        operation_counts.append(rows.shape[-2] * weights.size)
        return matmul(rows, weights, out=out)

    monkeypatch.setattr(np, "matmul", record_matmul)
    detector.score_rows(traffic[0])
    assert 0 < max(operation_counts) <= MAX_SINGLE_THREAD_OPERATIONS
