import pytest

from nkd import InputError
from nkd.data import generate


@pytest.mark.parametrize("overlap", [0, 1, float("nan")])
def test_generate_rejects_overlap_outside_unit_interval(overlap):
    with pytest.raises(InputError, match="`overlap` must be above 0 and below 1"):
        generate(10, overlap=overlap)
