"""Joining and starting clusters."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import dask
import psutil
import pytest
from clusters import HandStarted, stop
from distributed import Security
from helpers import command, sentence, wait_until, write

import dsense
from dsense.batch.slurm import slurm_cluster, slurm_options

DEPLOY = Path(__file__).parents[1] / "deploy"


def test_workers_with_no_dsense_or_another_are_named(tmp_path, pairs):
    other = shutil.copytree(
        Path(dsense.__file__).parent,
        tmp_path / "other/dsense",
        ignore=shutil.ignore_patterns("data", "__pycache__"),
    )
    (other / "stft.py").write_text("")
    (tmp_path / "none").mkdir()
    (tmp_path / "none/sitecustomize.py").write_text("import sys\nsys.modules['dsense'] = None\n")
    with HandStarted(tmp_path) as cluster:
        with (
            dask.config.set({"dsense.no-workers-timeout": "0.2s"}),
            pytest.raises(dsense.DsenseError, match="no worker"),
        ):
            dsense.enhance(pairs, tmp_path / "out", **cluster.on)
        for name in ("other", "none"):
            cluster.add_workers(1, env={**os.environ, "PYTHONPATH": str(tmp_path / name)})
        with pytest.raises(dsense.DsenseError) as raised:
            dsense.enhance(pairs, tmp_path / "out", **cluster.on)
        assert all(address in str(raised.value) for address in cluster.client.nthreads())
    assert "has no dsense" in str(raised.value) and "has dsense 0." in str(raised.value)


def test_dasks_tls_settings_work(tmp_path, monkeypatch):
    pytest.importorskip("cryptography", reason="needs the slurm extra")
    keys, plain = Security.temporary(), dict(os.environ)
    (pem := tmp_path / "all.pem").write_text(keys.tls_client_cert + keys.tls_client_key)
    settings = {"require-encryption": True, "tls.ca-file": str(pem)}
    settings |= {f"tls.{role}.cert": str(pem) for role in ("scheduler", "worker", "client")}
    settings = {f"distributed.comm.{key}": value for key, value in settings.items()}
    for key, value in settings.items():
        monkeypatch.setenv("DASK_" + key.upper().replace(".", "__").replace("-", "_"), str(value))
    words = [
        "enhance",
        write(tmp_path / "a.wav", sentence(0)),
        tmp_path / "b.wav",
        "--enhancer=mmse",
    ]
    with dask.config.set(settings), HandStarted(tmp_path, "--protocol", "tls") as cluster:
        cluster.add_workers(1)
        refused = command(*words, "--scheduler", cluster.address, env=plain)
        assert refused.returncode == 2 and "TLS" in refused.stderr
        assert cluster.address.startswith("tls://")
        assert command(*words, "--scheduler", cluster.address).returncode == 0


def test_slurm_jobs_are_encrypted_single_threaded_and_as_configured(tmp_path, monkeypatch):
    jobqueue = pytest.importorskip("dask_jobqueue", reason="needs the slurm extra")
    monkeypatch.chdir(tmp_path)
    given = dask.config.collect_yaml([DEPLOY / "slurm.yaml"])
    with dask.config.set(dask.config.merge(dask.config.config, *given)):
        options = slurm_options(None, None) | {"n_workers": 0}
        options["scheduler_options"]["host"] = "127.0.0.1"
        with jobqueue.SLURMCluster(**options) as cluster:
            script = cluster.job_script()
    assert subprocess.run(["bash", "-n"], input=script, text=True).returncode == 0
    for words in (
        "--cpus-per-task=8",
        "tls://127.0.0.1",
        "--nthreads 1",
        "--nworkers 8",
        "--tls-key",
        "--dashboard-address 127.0.0.1:0",
        sys.executable,
    ):
        assert words in script


def test_slurm_gets_the_users_own_settings_even_where_they_are_the_defaults():
    pytest.importorskip("dask_jobqueue", reason="needs the slurm extra")
    assert slurm_options(None, None)["walltime"] == "12:00:00"
    with dask.config.set(
        {"jobqueue.slurm": {"walltime": "00:30:00", "shared_temp_directory": "k"}}
    ):
        options = slurm_options(None, None)
    assert (options["walltime"], options["shared_temp_directory"]) == ("00:30:00", "k")


def test_a_slurm_job_of_several_workers_is_replaced_when_it_ends(tmp_path, monkeypatch):
    pytest.importorskip("dask_jobqueue", reason="needs the slurm extra")
    for name, script in {
        "sbatch": 'cp "$1" job.$$; mv job.$$ $$.sh; echo $$',
        "scancel": "",
    }.items():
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
    with dask.config.set(settings), slurm_cluster(1, None) as cluster:
        wait_until(lambda: list(tmp_path.glob("*.sh")))
        job = psutil.Popen(["bash", *tmp_path.glob("*.sh")], stderr=subprocess.DEVNULL)
        try:
            wait_until(lambda: len(cluster.observed) == 2)
            time.sleep(0.6)
            assert len(list(tmp_path.glob("*.sh"))) == 1
        finally:
            stop(job)
        wait_until(lambda: len(list(tmp_path.glob("*.sh"))) == 2, 20)


def test_an_unknown_kind_of_cluster_is_refused_wherever_it_is_set(tmp_path, pairs):
    with (
        dask.config.set({"dsense.cluster": "slurn"}),
        pytest.raises(dsense.DsenseError, match="'slurm'"),
    ):
        dsense.enhance(pairs, tmp_path)
