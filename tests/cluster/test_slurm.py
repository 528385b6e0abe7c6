"""Workers as Slurm jobs, with stand-ins for Slurm's commands."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import dask
import psutil
import pytest
from clusters import http_pages, stop
from helpers import wait_until

import dsense

pytest.importorskip("dask_jobqueue", reason="needs the slurm extra")
from dsense.cluster import slurm

DEPLOY = Path(__file__).parents[2] / "deploy"
SBATCH = """
echo >> asked
if [ -e shut ] || ! mkdir place 2> /dev/null; then echo "sbatch: error: over quota" >&2; exit 1; fi
cp "$1" job.$$; mv job.$$ $$.sh; echo $$
"""
SQUEUE = """
echo >> listed
if [ -e down ]; then exit 1; fi
if [ ! -e died ]; then ls | sed -n 's/[.]sh$//p'; fi
"""

pytestmark = pytest.mark.slow


@pytest.fixture
def queue(tmp_path, monkeypatch):
    """It has one place, and keeps the script of each job that it accepts."""
    for name, script in {"sbatch": SBATCH, "scancel": "rmdir place", "squeue": SQUEUE}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    settings = {
        "jobqueue.slurm.cores": 2,
        "jobqueue.slurm.scheduler-options": {"host": "127.0.0.1"},
        "jobqueue.slurm.worker-extra-args": ["--host", "127.0.0.1"],
        "distributed.deploy.lost-worker-timeout": "0.4s",
    }
    with dask.config.set(settings):
        yield tmp_path


def test_jobs_are_encrypted_single_threaded_and_as_configured(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = dask.config.collect_yaml([DEPLOY / "slurm.yaml"])
    with dask.config.set(dask.config.merge(dask.config.config, *given)):
        options = slurm.slurm_options(None, None) | {"n_workers": 0}
        options["scheduler_options"]["host"] = "127.0.0.1"
        with slurm.SLURMCluster(**options) as cluster:
            script = cluster.job_script()
    assert subprocess.run(["bash", "-n"], input=script, text=True).returncode == 0
    for words in (
        "--cpus-per-task=8",
        "tls://127.0.0.1",
        "--nthreads 1",
        "--nworkers 8",
        "--tls-key",
        "--dashboard-address 127.0.0.1:0",
        "--no-dashboard",
        sys.executable,
    ):
        assert words in script


def test_slurm_gets_the_users_own_settings_even_where_they_are_the_defaults():
    assert slurm.slurm_options(None, None)["walltime"] == "12:00:00"
    with dask.config.set(
        {"jobqueue.slurm": {"walltime": "00:30:00", "shared_temp_directory": "k"}}
    ):
        options = slurm.slurm_options(None, None)
    assert (options["walltime"], options["shared_temp_directory"]) == ("00:30:00", "k")


@pytest.mark.parametrize(
    ("own", "added"),
    [
        ([], ["--gres=gpu:1"]),
        (["-p gpu"], ["--gres=gpu:1"]),
        (["--gres=gpu:a100:1"], []),
        (["-G 1"], []),
    ],
)
def test_a_job_asks_for_a_gpu_unless_the_user_did(own, added):
    with dask.config.set({"jobqueue.slurm.job-extra-directives": own}):
        assert slurm.slurm_options(None, None)["job_extra_directives"] == own
        assert slurm.slurm_options(None, None, True)["job_extra_directives"] == own + added


def test_a_job_of_several_workers_is_replaced_once_slurm_takes_jobs_again(queue):
    with slurm.slurm_cluster(1, None) as cluster:
        job = psutil.Popen(["bash", *queue.glob("*.sh")], stderr=subprocess.DEVNULL)
        try:
            wait_until(lambda: len(cluster.observed) == 2)
            time.sleep(0.6)
            assert http_pages(cluster.scheduler) == {"/sitemap.json"}
            assert (queue / "asked").read_text() == "\n"
            (queue / "shut").touch()
        finally:
            stop(job)
        wait_until(lambda: len((queue / "asked").read_text()) > 1, 20)
        time.sleep(0.2)
        (queue / "shut").unlink()
        wait_until(lambda: len(list(queue.glob("*.sh"))) == 2, 20)
    names = {re.search(r"--name (\S+)", each.read_text())[1] for each in queue.glob("*.sh")}
    assert len(names) == 2


def test_the_jobs_that_fit_a_quota_go_ahead_and_leave_no_keys(queue):
    with slurm.slurm_cluster(6, None) as cluster:
        assert len(list(queue.glob(".dask-jobqueue.*"))) == 3
        assert (queue / "asked").read_text() == "\n" * 3 and len(list(queue.glob("*.sh"))) == 1
    assert cluster.status.name == "closed" and not (queue / "place").exists()
    assert not list(queue.glob(".dask-jobqueue.*"))


def test_a_refusal_of_every_job_is_told_at_once_in_slurms_words(queue, pairs):
    (queue / "shut").touch()
    with pytest.raises(dsense.DsenseError, match=r"\(sbatch: error: over quota\)"):
        dsense.enhance(pairs, queue / "out", cluster="slurm")


def test_the_last_job_dying_before_it_joins_stops_the_command(queue, pairs):
    (queue / "died").touch()
    with pytest.raises(dsense.DsenseError, match="ended before its workers connected") as raised:
        dsense.enhance(pairs, queue / "out", cluster="slurm", progress=False)
    [script] = queue.glob("*.sh")
    assert f"slurm-{script.stem}.out" in str(raised.value)


def test_one_early_death_is_told_and_a_waiting_job_or_a_silent_slurm_is_not(queue, caplog):
    def after_two_looks():
        (queue / "listed").write_text("")
        wait_until(lambda: len((queue / "listed").read_text()) > 1, 20)

    (queue / "sbatch").write_text("#!/bin/sh\ntouch $$.sh; echo $$\n")
    (queue / "down").touch()
    with slurm.slurm_cluster(4, None) as cluster:
        dead, waiting = queue.glob("*.sh")
        dead.unlink()
        after_two_looks()
        assert "Slurm job" not in caplog.text
        (queue / "down").unlink()
        after_two_looks()
        assert caplog.text.count(f"Slurm job {dead.stem} ended") == 1
        assert f"job {waiting.stem}" not in caplog.text and not cluster.failure
