import os
from pathlib import Path

import numpy as np
import pytest
import soxr
from helpers import RATE, sentence, snr_db, with_noise

import dsense
from dsense.enhancers import Segment
from dsense.enhancers.networks import deepfilternet
from dsense.enhancers.networks.deepfilternet import DeepFilterNet3

FULL = 48_000
SPEECH = soxr.resample(sentence(0), RATE, FULL) / 4
NOISY = with_noise(SPEECH, 0)


@pytest.fixture
def network(monkeypatch):
    folder = os.environ.get("DSENSE_TEST_MODELS", "")
    if not (folder and Path(folder, "deepfilternet3").is_dir()):
        pytest.skip("needs deepfilternet3/DeepFilterNet3_onnx.tar.gz in $DSENSE_TEST_MODELS")
    monkeypatch.setenv("DSENSE_MODELS", folder)
    return DeepFilterNet3()


@pytest.mark.parametrize("rate_hz", [RATE, FULL])
def test_it_denoises_in_step_and_at_any_level(network, rate_hz):
    speech, noisy = (soxr.resample(each, FULL, rate_hz) for each in (SPEECH, NOISY))
    model = dsense.load(enhancer="deepfilternet3")
    output = model.enhance(noisy, rate_hz)
    assert snr_db(speech, output) > snr_db(speech, noisy) + 6
    assert snr_db(output, 300 * model.enhance(noisy / 300, rate_hz)) > 50


def test_the_runner_keeps_its_full_band(network):
    output = dsense.load(enhancer="deepfilternet3").enhance(NOISY, FULL)
    assert snr_db(network.enhance(Segment(NOISY)), output) > 50


@pytest.mark.parametrize("length", [1, 480, 2_401])
def test_a_short_input_keeps_its_length_and_silence_stays_silent(network, length):
    sound, silence = (network.enhance(Segment(np.full(length, x, np.float32))) for x in (0.1, 0))
    assert sound.shape == silence.shape == (length,)
    assert np.isfinite(sound).all() and not silence.any()


def test_several_calls_give_about_what_one_does(network, monkeypatch):
    noisy = Segment(np.tile(NOISY, 3))
    whole = network.enhance(noisy)
    monkeypatch.setattr(deepfilternet, "_FRAMES_PER_CALL", 400)
    assert snr_db(whole, network.enhance(noisy)) > 25


def test_it_equals_the_makers_signal_processing(network):
    libdf = pytest.importorskip("libdf", reason="needs DeepFilterLib")
    noisy, state = NOISY[: 200 * 480], libdf.DF(FULL, 960, 480, 32, 2)
    spectrum, widths = state.analysis(np.pad(noisy, (0, 3 * 480))[None]), state.erb_widths()
    levels = libdf.erb_norm(libdf.erb(spectrum, widths), 0.99)[0, 2:]
    bins = libdf.unit_norm(spectrum[..., :96].copy(), 0.99)[0, 2:]
    sessions = deepfilternet._sessions(network.weights[0], os.environ["DSENSE_MODELS"], "cpu")
    gains, taps = deepfilternet._predict(sessions, levels, bins)
    theirs = spectrum[0, :-2] * libdf.erb_inv(gains[None], widths)[0]
    low = np.pad(spectrum[0, :, :96], ((2, 0), (0, 0)))
    theirs[:, :96] = sum(low[tap:][: len(taps)] * taps[..., tap] for tap in range(5))
    expected = state.synthesis(theirs[None])[0, 480:]
    assert snr_db(expected, network.stream(noisy, *network.stages())) > 80
