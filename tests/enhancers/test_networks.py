import functools
import hashlib
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import onnx
import pytest
from helpers import RATE, read, snr_db

import dsense
from dsense.dsp.levels import gain_to_level
from dsense.dsp.onnx_graph import open_session
from dsense.enhancers import ENHANCERS, Segment, networks
from dsense.enhancers.networks import frames, weights

NETWORKS = ["gtcrn", "ulunas", "dtln"]


@pytest.fixture
def models(shared, monkeypatch):
    monkeypatch.setenv("DSENSE_MODELS", str(shared / "models"))


@pytest.fixture
def mixture(shared):
    speech = read(min((shared / "corpus/speech/train").iterdir()))[:48_001]
    noise = np.resize(read(min((shared / "corpus/noise/train").glob("rain*"))), len(speech))
    return speech, speech + noise * speech.std() / noise.std()


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_denoises_in_step_and_at_any_level(models, mixture, name):
    (speech, noisy), model = mixture, dsense.load(enhancer=name)
    output = model.enhance(noisy, RATE)
    assert snr_db(speech, output) > 6
    assert snr_db(output, 300 * model.enhance(noisy / 300, RATE)) > 60


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("length", [1, 128, 801])
def test_a_short_input_keeps_its_length_and_silence_stays_silent(models, name, length):
    inputs = [np.full(length, 0.1, np.float32), np.zeros(length, np.float32)]
    sound, silence = (ENHANCERS[name]().enhance(Segment(each)) for each in inputs)
    assert sound.shape == silence.shape == (length,)
    assert np.isfinite(sound).all() and not silence.any()


def test_other_weights_than_the_pinned_ones_are_refused(tmp_path, monkeypatch):
    (tmp_path / "gtcrn").mkdir()
    (tmp_path / "gtcrn/gtcrn_simple.onnx").write_bytes(b"something else")
    monkeypatch.setenv("DSENSE_MODELS", str(tmp_path))
    with pytest.raises(dsense.DsenseError, match=r"gtcrn_simple\.onnx: missing, or not the pinned"):
        dsense.load(enhancer="gtcrn")


def test_a_download_is_checked_and_cached(tmp_path, monkeypatch):
    served = tmp_path / "site/maker/net/abc123/onnx/net.onnx"
    served.parent.mkdir(parents=True)
    pinned = weights.Weights(
        "net", "maker/net", "abc123", "onnx/net.onnx", hashlib.sha256(b"real").hexdigest()
    )
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(weights, "HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with pytest.raises(dsense.DsenseError, match=r"404.*DSENSE_MODELS"):
            pinned.fetch(None)
        served.write_bytes(b"tampered")
        with pytest.raises(dsense.DsenseError, match="does not match"):
            pinned.fetch(None)
        served.write_bytes(b"real")
        path = pinned.fetch(None)
        server.shutdown()
    assert pinned.fetch(None) == path and path.read_bytes() == b"real"


@pytest.mark.parametrize("name", NETWORKS)
def test_many_frames_a_call_equal_the_makers_file_frame_by_frame(
    models, mixture, monkeypatch, name
):
    def frame_by_frame(path, axis, given):
        session = open_session(onnx.load(path))
        names = [each.name for each in session.get_inputs()]
        states, outputs = [np.zeros(each.shape, "f") for each in session.get_inputs()[1:]], []
        for frame in np.split(given, given.shape[axis], axis):
            output, *states = session.run(None, dict(zip(names, [frame, *states], strict=True)))
            outputs.append(output)
        return np.concatenate(outputs, axis)

    monkeypatch.setattr(frames, "FRAMES_PER_CALL", 56)  # so that states pass between calls
    networks._stage.cache_clear()
    network, noisy = ENHANCERS[name](), mixture[1] * gain_to_level(mixture[1], -25)
    stages = [
        functools.partial(frame_by_frame, x, network.time_axis) for x in network.weight_files()
    ]
    ours = network.enhance(Segment(noisy))
    assert snr_db(network.stream(noisy, *stages), ours) > 80


def test_best_beats_each_network_on_a_held_out_speaker(shared, models):
    speech = read(min((shared / "corpus/speech/train").glob("3112_*")))
    noise = np.resize(read(shared / "corpus/noise/train/dishes_sc-0.flac"), len(speech))
    noisy = speech + noise * speech.std() / noise.std()
    systems = {name: dsense.load(enhancer=name) for name in NETWORKS} | {
        "best": dsense.load("best")
    }
    scores = {name: snr_db(speech, each.enhance(noisy, RATE)) for name, each in systems.items()}
    assert scores.pop("best") > max(scores.values()) + 0.5
