import os
import shutil
from pathlib import Path

import psutil
import pytest
from clusters import HandStarted
from helpers import SMALL_PIPELINE, write_pairs

import dsense
from dsense.cluster.cluster import Cluster
from dsense.tasks import processes

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the peers that load ONNX Runtime themselves


_MOST_IDLE_BYTES, _MOST_PROCESSES = 450e6, 12
_clients = []


@pytest.fixture(scope="session")
def client():
    with Cluster(workers=2) as cluster:
        _clients.append(cluster.client)
        yield cluster.client
        _clients.clear()


@pytest.fixture(autouse=True)
def _few_processes():
    """Each function member keeps a process for its next call, which would add up on a laptop."""
    yield
    if len(psutil.Process().children(recursive=True)) > _MOST_PROCESSES:
        processes.kill_all()
        for each in _clients:
            each.run(processes.kill_all)


@pytest.fixture(scope="module", autouse=True)
def _small_workers():
    """Workers keep what they have loaded, such as PyTorch."""
    yield
    for each in _clients:
        sizes = each.run(lambda: psutil.Process().memory_info().rss)
        if large := [address for address, size in sizes.items() if size > _MOST_IDLE_BYTES]:
            results = each.restart_workers(large, timeout=30, raise_for_error=False)
            # Now and then, Dask never gets a restarted worker back.
            if n_stuck := sum(result != "OK" for result in results.values()):
                each.cluster.scale(len(each.cluster.worker_spec) + n_stuck)
            each.wait_for_workers(len(sizes), 120)


@pytest.fixture(scope="session")
def on(client):
    """Keyword arguments that send a verb to the shared cluster."""
    return {"client": client, "progress": False}


@pytest.fixture(scope="module")
def by_hand(tmp_path_factory):
    with HandStarted(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_workers(2)
        yield cluster


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "corpus").is_dir():
        pytest.skip("needs the real recordings in ../shared")
    return folder


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch", reason="needs the train extra")


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    path = tmp_path_factory.mktemp("pipeline") / "small.toml"
    path.write_text(SMALL_PIPELINE)
    return path


@pytest.fixture(scope="session")
def unchanged(tmp_path_factory, on):
    """Keyword arguments that make `enhance` change nothing below 8 kHz."""
    folder = tmp_path_factory.mktemp("unchanged")
    (folder / "same.py").write_text("def same(samples, rate):\n    return samples\n")
    (folder / "same.toml").write_text('[enhancers.same]\nfunction = "same:same"\n')
    return {"enhancer": "same", "pipeline": folder / "same.toml", **on}


@pytest.fixture(scope="session")
def pairs(tmp_path_factory):
    """Twenty pairs, which is more than one shard."""
    return write_pairs(tmp_path_factory.mktemp("pairs"), 20)


@pytest.fixture(scope="session")
def store(tmp_path_factory, pairs, small, on):
    path = tmp_path_factory.mktemp("store") / "masks.zarr"
    assert dsense.extract(pairs, path, pipeline=small, **on).done == 20
    return path


@pytest.fixture(scope="session")
def model(tmp_path_factory, store, on):
    return dsense.train(store, tmp_path_factory.mktemp("model") / "model", **on).output


@pytest.fixture
def own_pairs(tmp_path, pairs):
    return shutil.copytree(pairs.parent, tmp_path / "pairs") / pairs.name


@pytest.fixture
def own_store(tmp_path, store):
    return shutil.copytree(store, tmp_path / "masks.zarr")


@pytest.fixture(scope="session")
def demo(tmp_path_factory, on):
    return dsense.demo(tmp_path_factory.mktemp("demo") / "dsense-demo", **on)
