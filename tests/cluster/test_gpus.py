"""`device="cuda"` on machines with no GPU: its refusals, and its path with a pretended GPU."""

import os
import time

import numpy as np
import pytest
from distributed import get_worker
from helpers import DEMO_SPEECH, RATE, read, sentence, with_noise, write

import dsense
from dsense.cluster import cluster as clusters
from dsense.cluster.cluster import Cluster
from dsense.dsp.onnx_graph import try_device
from dsense.metrics import recognisers
from dsense.tasks.devices import current_device, on_device, torch_device

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


def pretend_cuda(patch, starts=True):
    """Make ONNX Runtime seem built for CUDA. Returns the first provider that each session wants."""
    import onnxruntime

    asked = []

    class Session(onnxruntime.InferenceSession):
        def __init__(self, model, options, providers):
            asked.append(providers[0] if providers == [CPU] else providers[0][0])
            super().__init__(model, options, [CPU])

        def get_providers(self):
            return [CUDA, CPU] if starts else [CPU]

    patch.setattr(onnxruntime, "InferenceSession", Session)
    patch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    return asked


@pytest.fixture
def gpu_worker(client):
    """The address of one of the two shared workers, which has the resource GPU meanwhile."""

    async def give(count, dask_worker):
        await dask_worker.set_resources(GPU=count)

    address = min(client.nthreads())
    client.run(give, 1, workers=[address])
    yield address
    client.run(give, 0, workers=[address])


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def test_a_missing_gpu_or_an_unknown_device_is_refused_before_any_work(tmp_path, pairs, on, no_gpu):
    for options, cause in [
        ({"device": "CUDA"}, "no NVIDIA GPU"),
        ({"device": "cuda:1"}, "CUDA_VISIBLE_DEVICES"),
    ]:
        with pytest.raises(dsense.DsenseError, match=cause):
            dsense.enhance(pairs, tmp_path / "out", **options)
    with (
        Cluster(device="cuda", **on) as cluster,
        pytest.raises(dsense.DsenseError, match="--resources GPU=1"),
    ):
        cluster.require_device()
    assert not list(tmp_path.iterdir())


def test_onnx_runtime_may_not_fall_back_to_the_cpu(monkeypatch):
    pretend_cuda(monkeypatch, starts=False)
    with on_device("cuda"), pytest.raises(dsense.DsenseError, match="could not start CUDA"):
        try_device()


def test_pytorch_without_a_gpu_is_refused(torch, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert torch_device() == "cpu"
    with on_device("cuda"), pytest.raises(dsense.DsenseError, match="finds no GPU"):
        torch_device()


def test_on_a_mixed_cluster_only_the_gpu_workers_run_networks(on, gpu_worker):
    def place(*_):
        time.sleep(0.01)
        return {(get_worker().address, current_device())}

    def listed(partition):
        return ([*partition, *place()],)

    with Cluster(device="cuda", **on) as cluster:
        mapped = [x for _, x in cluster.map_tasks("", place, range(6), "shared")]
        parts = cluster.load("", place, [()] * 3)
        turns = parts.each(place, [(0, 0), (1, 0)])
        assert set().union(*mapped, *turns, *parts.sum(listed)) == {(gpu_worker, "cuda")}
        assert cluster.n_threads == 1
        with cluster.on_cpu():
            mapped = [x for _, x in cluster.map_tasks("", place, range(6), "shared")]
        assert set().union(*mapped) == {(x, "cpu") for x in on["client"].nthreads()}


def assert_alike(ours, theirs):
    """The CPU's graph has 8-bit weights, and the GPU's does not."""
    assert np.sum((ours - theirs) ** 2) < 1e-3 * np.sum(theirs**2)


def test_a_loaded_model_keeps_its_device(monkeypatch):
    noisy, asked = with_noise(sentence(0)), pretend_cuda(monkeypatch)
    usual, on_gpu = dsense.load("fast"), dsense.load("fast", device="cuda")
    asked.clear()
    assert_alike(on_gpu.enhance(noisy, RATE), usual.enhance(noisy, RATE))
    assert asked == [CUDA, CPU]


@pytest.mark.slow
def test_a_job_on_a_gpu_is_alike_and_stays_up_to_date_on_the_cpu(tmp_path, on, gpu_worker):
    def on_worker(function):
        return on["client"].run(function, workers=[gpu_worker])[gpu_worker]

    def pretend(dask_worker):
        dask_worker.patch = pytest.MonkeyPatch()
        dask_worker.asked = pretend_cuda(dask_worker.patch)

    source, out = write(tmp_path / "a.wav", with_noise(sentence(0))), tmp_path / "out"
    on_worker(pretend)
    try:
        assert dsense.enhance(source, out, device="cuda", **on).done == 1
        assert set(on_worker(lambda dask_worker: dask_worker.asked)) == {CUDA}
    finally:
        on_worker(lambda dask_worker: dask_worker.patch.undo())
    assert_alike(read(out / "a.wav"), dsense.load("fast").enhance(read(source), RATE))
    assert dsense.enhance(source, out, **on).reused == 1


@pytest.mark.slow
def test_each_local_worker_gets_its_own_gpu(monkeypatch):
    monkeypatch.setattr(clusters, "visible_gpus", lambda: ["3", "5"])
    with Cluster(device="cuda") as cluster:
        seen = cluster.client.run(lambda: os.environ["CUDA_VISIBLE_DEVICES"])
    assert sorted(seen.values()) == ["3", "5"]


@pytest.mark.slow
def test_whisper_hears_a_batch_as_it_hears_each_clip(monkeypatch):
    pytest.importorskip("transformers", reason="needs the asr extra")
    whisper = recognisers.HuggingFace.found("openai/whisper-tiny")
    speech = read(DEMO_SPEECH / "ljspeech/03.ogg")
    clips = [speech, with_noise(speech[:32_000], 10), speech[:800]]
    clips = [each.astype(np.float32) for each in clips]
    alone = [whisper.transcribe(each, "en") for each in clips]
    monkeypatch.setitem(recognisers._CLIPS_PER_BATCH, "cpu", 3)
    monkeypatch.setattr(recognisers._ahead, "texts", {})
    whisper.hear_ahead(clips, "en")
    # The last has no room for any word, so it is left to be heard alone.
    assert list(recognisers._ahead.texts.values()) == [*alone[:2], None]
    monkeypatch.setattr(recognisers, "LoopGuard", None)  # which hearing one alone would need
    assert whisper.transcribe(clips[0], "en") == alone[0]
