import pytest

pytest.importorskip("hypothesis")

from hypothesis import given
from hypothesis import strategies as st

from nkd.losses import HintLoss, check_loss


@given(rows=st.integers(1, 9), width=st.integers(1, 4), teacher_width=st.integers(1, 4), seed=st.integers(0, 99))
def test_hint_loss_passes_gradient_check_for_all_shapes(rows, width, teacher_width, seed):
    check = check_loss(HintLoss(), rows=rows, seed=seed, hidden=[width], teacher_hidden=[teacher_width])
    assert check, str(check)
