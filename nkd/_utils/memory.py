"""Tune glibc's allocator so that a loop's temporary arrays reuse memory, and reduce a command's resident memory."""

import ctypes
import platform
import sys
from importlib import import_module

import numpy as np

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # parameters of mallopt


def raise_malloc_mmap_threshold() -> None:
    """Allocate and free an untouched 31 MB block, which raises glibc's dynamic mmap threshold (see mallopt).

    glibc returns every block above the threshold to the kernel. The resulting page faults take a fifth of the time of
    `nkd predict`, and up to a seventh of a teacher's training time.
    """
    np.empty(31 * 2**20, np.uint8)


def reduce_resident_memory() -> None:
    """Configure the whole process for a long stream of batches, unless another program has already imported pandas.

    pandas imports pyarrow if it can, which takes 38 MB; the Parquet reader imports it when it is needed. And glibc
    would keep each thread's freed blocks in an arena that no other thread reuses.
    """
    if "pandas" in sys.modules or "pyarrow" in sys.modules:
        return
    sys.modules["pyarrow"] = None  # type: ignore[assignment]
    try:
        import_module("pandas")
    finally:
        del sys.modules["pyarrow"]
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in {M_ARENA_MAX: 1, M_MMAP_THRESHOLD: 2**22, M_TRIM_THRESHOLD: 2**24}.items():
            ctypes.CDLL(None).mallopt(parameter, value)
