"""Lets this process reuse the memory that it frees.

The reference loads the same weights many times. glibc would ask the system for fresh pages each time, and the first
touch of those is slow. Workers are left as they are, since a converter's memory faults depend on its heap.
"""

import ctypes
import platform
import sys

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # In <malloc.h>.
LARGEST_KEPT = 2**28  # Bytes. Larger blocks go back to the system at once, where a converter may need them.


def reuse_freed_memory() -> None:
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT)
        mallopt(M_TRIM_THRESHOLD, 2 * LARGEST_KEPT)
        mallopt(M_ARENA_MAX, 1)  # A thread's own arena holds no block over 64 MB.
