"""Real networks, run as a user's own functions, pass the checks on their output."""

import pytest
from helpers import RATE, read, snr_db

import dsense

CODE = """
import numpy as np, onnxruntime, dsense
from dsense.dsp.stft import Stft

def built_in(samples, rate, name):
    return dsense.load(enhancer=name).enhance(samples, rate)

def fast_enhancer(samples, rate, name):
    session = onnxruntime.InferenceSession(name)
    stft, inputs = Stft(frame_samples=512, hop_samples=256, window="hann"), session.get_inputs()
    states, frames = [np.zeros(each.shape, "f") for each in inputs[1:]], []
    for frame in stft.analyse(samples):
        values = [frame.view("f").reshape(inputs[0].shape), *states]
        output, *states = session.run(None, {x.name: y for x, y in zip(inputs, values)})
        frames.append(output.ravel().view(np.complex64))
    return stft.synthesise(np.array(frames), len(samples))
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gtcrn", "ulunas", "dtln", "b", "s"])
def test_a_network_invents_nothing_even_at_minus_6_db(tmp_path, shared, monkeypatch, name):
    monkeypatch.setenv("DSENSE_MODELS", str(shared / "models"))
    function = "built_in" if len(name) > 1 else "fast_enhancer"
    if function == "fast_enhancer":
        name = shared / f"models/fastenhancer/fastenhancer_{name}.spec.onnx"
    (tmp_path / "own.py").write_text(CODE)
    (tmp_path / "own.toml").write_text(
        f"[enhancers.own]\nfunction = 'own.py:{function}'\noptions.name = '{name}'"
    )
    model = dsense.load(enhancer="own", pipeline=tmp_path / "own.toml")
    speech = read(min((shared / "corpus/speech/train").iterdir()))[: 3 * RATE]
    for path in sorted((shared / "corpus/noise/train").iterdir())[::15]:
        noise = read(path)[: len(speech)]
        noisy = speech[: len(noise)] + 2 * noise * speech.std() / noise.std()
        assert snr_db(speech[: len(noise)], model.enhance(noisy, RATE)) > -6.5
