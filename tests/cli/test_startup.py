"""Garbage collection is suspended only while the libraries are imported."""

import subprocess
import sys

SCRIPT = """
import gc
from sklearn_cl.cli._startup import suspend_gc_during_imports
with suspend_gc_during_imports():
    assert not gc.isenabled()
assert gc.isenabled()
"""


def test_suspend_gc_during_imports_restores_garbage_collection():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
