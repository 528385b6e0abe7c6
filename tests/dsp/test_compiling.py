"""numba's cache, as separate processes meet it."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

STEP = "from dsense.dsp.compiling import inline\n@inline\ndef step(x): return x + {}\n"
LOOP = """
from dsense.dsp.compiling import kernel
from step import step
@kernel
def loop(x): return step(x)
print(loop(1), sum(loop.jitted.stats.cache_hits.values()))
"""
THREADS = """
import pickle, sys, threading
from concurrent.futures import ThreadPoolExecutor
def race():
    assert "numba" not in sys.modules and pickle.loads(pickle.dumps(loop)) is loop
    barrier = threading.Barrier(8)
    def call(x):
        barrier.wait()
        return loop(x)
    assert list(ThreadPoolExecutor(8).map(call, range(8))) == list(range(1, 9))
"""


def value_and_hits(folder, added, **settings):
    (folder / "step.py").write_text(STEP.format(added))
    if not (folder / "loop.py").exists():
        (folder / "loop.py").write_text(LOOP)
    env = {**os.environ, "NUMBA_CACHE_DIR": "", **settings}
    words = [sys.executable, "-B", "-c", "import loop"]
    return subprocess.check_output(words, cwd=folder, env=env, text=True).split()


def test_a_kernel_is_cached_until_a_step_in_another_file_changes(tmp_path):
    assert [value_and_hits(tmp_path, x) for x in (1, 1, 2)] == [["2", "0"], ["2", "1"], ["3", "0"]]


def test_many_threads_can_make_the_first_call_at_once(tmp_path):
    (tmp_path / "step.py").write_text(STEP.format(1))
    (tmp_path / "loop.py").write_text(LOOP.partition("print")[0] + THREADS)
    subprocess.run(
        [sys.executable, "-B", "-c", "import loop; loop.race()"], cwd=tmp_path, check=True
    )


def test_it_compiles_with_nowhere_to_cache(tmp_path):
    (blocked := tmp_path / "__pycache__").touch()
    assert value_and_hits(tmp_path, 1, HOME=blocked, XDG_CACHE_HOME=blocked) == ["2", "0"]
