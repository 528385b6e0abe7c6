"""The command line's workers, which are forked from one server."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers")

LOOK_AT_A_WORKER = """
    import json, os, psutil, sys, threadpoolctl
    from dsense.cluster.cluster import Cluster

    def look():
        return {
            "is_preloaded": "numba" in sys.modules,
            "threads": max(x["num_threads"] for x in threadpoolctl.threadpool_info()),
            "safe_path": os.environ.get("PYTHONSAFEPATH", ""),
            "server": os.getppid(),
            "threads_of_server": psutil.Process().parent().num_threads(),
        }

    before = dict(os.environ)
    with forking.allowed("dsense.commands.preloading"):
        assert forking.start_server() and os.environ == before
        with Cluster(workers=1) as cluster:
            [seen] = cluster.client.run(look).values()
    print(json.dumps(seen | {"server": psutil.pid_exists(seen["server"])}))
"""


def run_script(folder, body, **variables):
    """From another working directory than its own, as the installed command runs."""
    (script := folder / "bin" / "script.py").parent.mkdir()
    body = textwrap.indent(textwrap.dedent(body), "    ")
    script.write_text(f"from dsense.cluster import forking\nif __name__ == '__main__':{body}")
    environment = {k: x for k, x in os.environ.items() if not k.endswith("_NUM_THREADS")}
    return subprocess.check_output(
        [sys.executable, script], cwd=folder, env=environment | variables, text=True, timeout=120
    )


@pytest.mark.slow
def test_a_forked_worker_is_preloaded_but_otherwise_as_a_spawned_one(tmp_path):
    pytest.importorskip("threadpoolctl")
    (tmp_path / "numpy.py").write_text("open('was_imported', 'w')")
    seen = json.loads(run_script(tmp_path, LOOK_AT_A_WORKER))
    assert seen.pop("threads_of_server") == 1  # or a fork would not be safe
    assert seen == {"is_preloaded": True, "threads": 1, "safe_path": "", "server": False}
    assert not (tmp_path / "was_imported").exists()


def test_a_long_tmpdir_is_no_error(tmp_path):
    (deep := tmp_path / ("x" * 120)).mkdir()
    body = "\nwith forking.allowed('json'):\n    forking.start_server()\nprint('went on')"
    assert run_script(tmp_path, body, TMPDIR=str(deep)) == "went on\n"
