"""NSL-KDD, and synthetic flows and packet captures."""

from nkd.data.generated_flows import generate
from nkd.data.nslkdd_arrays import KddArrays, load_nsl_kdd

__all__ = ["KddArrays", "generate", "load_nsl_kdd"]
