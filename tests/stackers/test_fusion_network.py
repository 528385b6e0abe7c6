"""The fusion's mathematics, with no cluster."""

import dataclasses
import itertools

import numpy as np
import pytest
from helpers import sentence, snr_db, with_noise
from scipy import optimize

from dsense.dsp.stft import Stft
from dsense.stackers.fusion.applying import _windows
from dsense.stackers.fusion.clips import Clips, best_average, error_products
from dsense.stackers.fusion.features import complex_gain, describe, grid_of
from dsense.stackers.fusion.network import Size, inherit, initial_weights
from dsense.stackers.fusion.onnx_layers import compile_network
from dsense.stackers.fusion.training import Schedule

STFTS = [
    Stft(),
    Stft(frame_samples=256, hop_samples=64, window="hann"),
    Stft(sample_rate_hz=4_000, frame_samples=100, hop_samples=50),
]
MEMBER_WEIGHTS = np.array([0.75, 0.25], np.float32)


def size_for(stft, n_members=2):
    return Size(n_members, grid_of(stft).n_patches, 12, 8, 2)


def shaken(size, member_weights=MEMBER_WEIGHTS):
    """Weights with no zeros to hide a mistake behind."""
    rng = np.random.default_rng(0)
    weights = initial_weights(size, member_weights, 0)
    return {k: v + rng.normal(0, 0.1, v.shape).astype("f") for k, v in weights.items()}


def signals():
    """Clean, noisy and two members."""
    clean = sentence(0)
    return np.stack([clean, *(with_noise(clean, snr, snr) for snr in (0, 10, 5))])


def fused(weights, stft, noisy, members, present, member_weights):
    grid = grid_of(stft)
    features, ratios = describe(noisy, members, np.array(present), member_weights, grid)
    outputs = compile_network(weights, size_for(stft, len(members)))(features)
    real, imaginary = complex_gain(grid.spread(outputs), ratios)
    return noisy * (real + 1j * imaginary)


@pytest.mark.parametrize("stft", STFTS)
def test_training_and_applying_compute_the_same(torch, monkeypatch, stft):
    from dsense.stackers.fusion import descent

    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)  # so in float32
    size, samples = size_for(stft), signals() * 10
    clips = Clips(samples.astype(np.float16), np.array([samples.shape[1]]))
    batch, weights = (
        next(clips.batches(stft, MEMBER_WEIGHTS, 0.1, np.random.default_rng(0))),
        shaken(size),
    )
    layers = descent.TorchLayers({name: torch.tensor(each) for name, each in weights.items()})
    trained = descent.estimate(layers, batch, size, stft)

    outputs = compile_network(weights, size)(batch.features[1])
    outputs = grid_of(stft).spread(outputs)
    real, imaginary = complex_gain(outputs, batch.ratios[1])
    applied = stft.synthesise(
        batch.noisy[1] * (real + 1j * imaginary), batch.clean_samples.shape[1]
    )
    assert snr_db(applied, descent._synthesise(trained, stft)[1].numpy()) > 80


def test_the_gain_is_the_weighted_sum_of_the_members_complex_spectra():
    rng = np.random.default_rng(0)
    noisy = np.exp(2j * np.pi * rng.random((5, 321))).astype(np.complex64)
    members = rng.uniform(0, 1.5, (2, 5, 321)) * np.exp(2j * np.pi * rng.random((2, 5, 321)))
    _, ratios = describe(noisy, members, np.ones(2, bool), MEMBER_WEIGHTS, grid_of(Stft()))
    outputs = np.array([0, 0, 0.1, 0.2, 0.3, 0.4])[:, None, None]
    real, imaginary = complex_gain(outputs, ratios)
    expected = 0.1 * noisy + 0.3 * members[0] + 0.4 * members[1]
    np.testing.assert_allclose(noisy * (real + 1j * imaginary), expected, atol=1e-5)


def test_a_model_that_inherits_one_member_acts_as_its_parent_did_without_the_other():
    stft = Stft()
    _, noisy, *members = map(stft.analyse, signals())
    older = shaken(size_for(stft))
    older["output.bias"][-2] = -50  # the member that goes was only listened to
    absent = np.stack([members[0] * np.nan, members[1]])
    expected = fused(older, stft, noisy, absent, [False, True], MEMBER_WEIGHTS)
    newer = inherit(older, ["gone", "kept"], ["new", "kept"], np.array([1e-9, 1], "f"))
    found = fused(newer, stft, noisy, np.stack(members), [True, True], np.array([1e-9, 1], "f"))
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_the_member_weights_are_the_best_convex_average():
    samples = np.vstack([signals(), np.random.default_rng(1).normal(size=len(sentence(0)))])
    member_weights = best_average(*error_products(Clips(samples.astype(np.float16), np.array([0]))))
    best = optimize.minimize(
        lambda weights: np.sum((weights @ samples[2:] - samples[0]) ** 2),
        np.ones(3) / 3,
        bounds=[(0, 1)] * 3,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
    )
    np.testing.assert_allclose(member_weights, best.x, atol=0.003)


@pytest.mark.parametrize("n_frames", [1, 24, 525, 526, 1_025, 1_026, 3_051])
def test_windows_cover_a_block_and_overlap_by_the_fade(n_frames):
    spans = [range(n_frames)[window] for window in _windows(n_frames, 525, 25)]
    assert (spans[0].start, spans[-1].stop) == (0, n_frames)
    assert max(map(len, spans)) <= 525
    assert all(a.stop - b.start == 25 for a, b in itertools.pairwise(spans))


def run_schedule(n_steps, score):
    schedule, shares = Schedule.of(n_steps), []
    while schedule.step < schedule.end:
        shares += schedule.next_shares().tolist()
        schedule = dataclasses.replace(schedule, step=len(shares))
        if schedule.is_check_due:
            schedule = schedule.scored(score(schedule.step), patience=3)
    return schedule, np.array(shares)


@pytest.mark.parametrize("n_steps", [1, 2, 17, 4_000])
def test_training_that_keeps_gaining_takes_every_step(n_steps):
    schedule, shares = run_schedule(n_steps, lambda step: step)
    assert len(shares) == schedule.best_step == n_steps
    assert shares.min() > 0 and shares.max() == 1


def test_training_that_stalls_cools_down_and_stops():
    schedule, shares = run_schedule(4_000, lambda step: -abs(step - 512))
    assert schedule.best_step == 512
    assert len(shares) == pytest.approx(1.15 * (512 + 3 * 256), abs=1)
    assert shares[-1] < 0.01 and np.abs(np.diff(shares)).max() < 0.03
