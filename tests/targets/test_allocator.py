"""The command's own process reuses memory."""

import platform
import subprocess
import sys

import pytest

TWICE = """
import resource
from bisect_tool.targets.worker.serve import reuse_freed_memory

reuse_freed_memory()
for _ in range(2):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    len(b"x" * int(24e6))
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tunes glibc's allocator")
def test_a_second_large_block_needs_no_fresh_pages():
    first, second = map(int, subprocess.check_output([sys.executable, "-c", TWICE]).split())
    assert second <= first / 10
