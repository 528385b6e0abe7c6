"""Joining and starting clusters."""

import gc
import os
import shutil
from fractions import Fraction
from pathlib import Path

import dask
import pytest
from clusters import HandStarted
from distributed import Security
from helpers import command, sentence, write

import dsense
from dsense.cluster.cluster import Cluster

DEPLOY = Path(__file__).parents[2] / "deploy"

pytestmark = pytest.mark.slow


def test_workers_with_no_dsense_or_another_are_named(tmp_path, pairs):
    other = shutil.copytree(
        Path(dsense.__file__).parent,
        tmp_path / "other/dsense",
        ignore=shutil.ignore_patterns("data", "__pycache__"),
    )
    (other / "dsp/stft.py").write_text("")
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


def test_an_unknown_kind_of_cluster_is_refused_wherever_it_is_set(tmp_path, pairs):
    with (
        dask.config.set({"dsense.cluster": "slurn"}),
        pytest.raises(dsense.DsenseError, match="'slurm'"),
    ):
        dsense.enhance(pairs, tmp_path)


def test_a_cluster_keeps_no_task_that_it_has_sent(client):
    with Cluster(client=client, progress=False) as cluster:
        assert (
            len(list(cluster.map_items("", float, [Fraction(n, 1009) for n in range(300)]))) == 300
        )
    gc.collect()
    kept = [x for x in gc.get_objects() if type(x) is Fraction and x.denominator == 1009]
    assert len(kept) < 150  # the last task may not be released yet
