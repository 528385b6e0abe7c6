"""Mixing on the fly, and the training loop of the bundled models."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import RATE, sentence, write
from scipy import signal

from dsense.model import Model
from dsense.pipeline import Pipeline
from dsense.simulate import voices
from dsense.training.data import CheckpointFile
from dsense.training.fresh_examples import read_scenes


@pytest.fixture(scope="module")
def sounds(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("sounds"), np.random.default_rng(0)
    lines = ["file,kind,name,wide,held_out"]
    for name, kind, samples, held in [
        ("a", "speech", sentence(0), 0),
        ("b", "speech", np.tile(sentence(0), 4), 0),
        ("c", "speech", sentence(2), 1),
        ("d", "noise", rng.normal(0, 0.1, RATE), 0),
        ("e", "room", 0.1 * rng.normal(size=2000) * 0.997 ** np.arange(2000), 0),
    ]:
        write(folder / f"{name}.wav", samples)
        lines.append(f"{name}.wav,{kind},{name},0,{held}")
    (folder / "sounds.csv").write_text("\n".join(lines))
    return folder


def test_held_out_speakers_are_not_drawn_and_long_ones_are_damped(sounds):
    np.testing.assert_allclose(read_scenes(sounds, RATE).speech.chances, [1 / 3, 2 / 3])


def test_scenes_follow_their_seed_and_range_from_clean_to_very_noisy(sounds):
    scenes = read_scenes(sounds, RATE)
    pairs = np.array([scenes.draw(RATE, np.random.default_rng(seed)) for seed in range(80)])
    np.testing.assert_array_equal(scenes.draw(RATE, np.random.default_rng(7)), pairs[7])
    assert np.isfinite(pairs).all()
    noise, speech = (pairs[:, 0] - pairs[:, 1]).std(axis=1), pairs[:, 1].std(axis=1)
    assert (noise > 2 * speech).any() and (noise < 1e-3 * speech).any()


def periodicity(samples):
    """The highest correlation at the lag of a pitch, in the loudest 60 ms, after whitening."""
    samples = np.diff(samples)
    piece = samples[np.convolve(samples**2, np.ones(960), "valid").argmax() :][:960]
    lags = signal.correlate(piece, piece)[959:]
    return lags[40:250].max() / lags[0]


def test_a_held_vowel_has_a_pitch_and_a_whisper_has_none():
    def median(manner):
        rngs = map(np.random.default_rng, range(9))
        return np.median([periodicity(manner(sentence(0), RATE, rng)) for rng in rngs])

    assert median(voices.whispered) < 0.4 and median(voices.held) > 0.7


@pytest.mark.slow
def test_training_resumes_and_gives_a_model_with_a_top_band(tmp_path, torch, sounds, monkeypatch):
    from dsense.inference.runner import Runner
    from dsense.training import pretraining

    monkeypatch.setattr(pretraining, "_STEPS_PER_CHECKPOINT", 2)
    budget = pretraining.Budget(steps=4, learning_rate=0.01, batch=1, fresh=1)
    arguments = Pipeline.load("fast"), None, read_scenes(sounds, RATE), budget, tmp_path, "cpu"
    save, saved_steps = CheckpointFile.save, []

    def save_and_stop_once(self, arrays):
        save(self, arrays)
        saved_steps.append(int(arrays["step"]))
        if len(saved_steps) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(CheckpointFile, "save", save_and_stop_once)
    with pytest.raises(KeyboardInterrupt):
        pretraining.train_fusion(*arguments)
    model = pretraining.train_fusion(*arguments)
    assert saved_steps == [2, 4]

    top = pretraining.train_top_band(
        model, read_scenes(sounds, 48_000), budget, tmp_path / "t", "cpu"
    )
    for name, content in replace(model, arrays=model.arrays | top).files().items():
        (tmp_path / name).write_bytes(content)
    hiss = np.random.default_rng(0).normal(0, 0.1, 44_100)
    assert 0 < Runner(Model.load(tmp_path)).enhance(hiss, 44_100).std() < hiss.std()
