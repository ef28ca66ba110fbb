"""The paper's Table 1, further studies and benchmarks. Each runs as `python -m reproduce[.STUDY]`."""

from reproduce.harness.compare import compare

__all__ = ["compare"]
