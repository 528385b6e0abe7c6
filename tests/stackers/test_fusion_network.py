"""The fusion's mathematics, with no cluster."""

import dataclasses
import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import RATE, sentence, snr_db, with_noise
from scipy import optimize

import dsense
from dsense.dsp.compiling import uncompiled
from dsense.dsp.stft import Stft
from dsense.stackers.fusion import applying, eight_bit
from dsense.stackers.fusion.applying import _windows, fuse
from dsense.stackers.fusion.clips import Clips, best_average, error_products
from dsense.stackers.fusion.features import describe, fused, grid_of
from dsense.stackers.fusion.network import (
    Size,
    deepened,
    inherit,
    initial_top_weights,
    initial_weights,
    top_network,
)
from dsense.stackers.fusion.onnx_layers import OnnxLayers, compile_network, compile_top_network
from dsense.stackers.fusion.rumble import RUMBLE_HZ, conditioned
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


def applied(weights, stft, noisy, members, present, member_weights):
    grid = grid_of(stft)
    features, ratios = describe(noisy, noisy, members, np.array(present), member_weights, grid)
    outputs = compile_network(weights, size_for(stft, len(members)), OnnxLayers)(
        features[:, :, None]
    )
    return fused(noisy, ratios, outputs[:, :, 0], grid.band_of_bin)


@pytest.mark.parametrize("stft", STFTS)
@pytest.mark.parametrize("present", [[True, True], [False, True]])
def test_training_and_applying_compute_the_same(torch, monkeypatch, stft, present):
    from dsense.stackers.fusion.torch_layers import TorchFusion

    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)  # so in float32
    monkeypatch.setattr(eight_bit, "EightBitLayers", OnnxLayers)  # as on a GPU
    size, present = size_for(stft), np.array(present)
    _, heard, *members = np.pad(signals()[:, : 40 * stft.hop_samples], [(0, 0), (0, 1600)]) * 10
    heard = np.float32(heard + 0.5 * (heard != 0))
    arrays = shaken(size) | {"trust": MEMBER_WEIGHTS, RUMBLE_HZ: np.array(58.0)}
    spectra = SimpleNamespace(
        stft=stft, noisy_waveform=heard, noisy=stft.analyse(heard), present=present
    )
    spectra.waveforms = np.float32(members)
    speech = stft.synthesise(fuse(arrays, size, spectra), len(heard))

    fusion = TorchFusion(size, stft, MEMBER_WEIGHTS, "cpu")
    samples = np.float32(conditioned(heard, spectra.waveforms, stft.sample_rate_hz, arrays))
    weights = {name: torch.tensor(each) for name, each in arrays.items()}
    spectrum = fusion.fuse(
        weights, fusion.analyse(torch.tensor(samples[None])), torch.tensor(present[None])
    )
    assert snr_db(speech, fusion.synthesise(spectrum).flatten().numpy()) > 70


def test_the_gain_is_the_weighted_sum_of_the_members_complex_spectra():
    rng = np.random.default_rng(0)
    noisy = np.exp(2j * np.pi * rng.random((5, 321))).astype(np.complex64)
    members = rng.uniform(0, 1.5, (2, 5, 321)) * np.exp(2j * np.pi * rng.random((2, 5, 321)))
    members, grid = members.astype(np.complex64), grid_of(Stft())
    _, ratios = describe(noisy, noisy, members, np.ones(2, bool), MEMBER_WEIGHTS, grid)
    outputs = np.tile(np.float32([0, 0, 0.1, 0.2, 0.3, 0.4])[:, None, None], (1, 5, 192))
    expected = 0.1 * noisy + 0.3 * members[0] + 0.4 * members[1]
    np.testing.assert_allclose(fused(noisy, ratios, outputs, grid.band_of_bin), expected, atol=1e-5)


@pytest.mark.parametrize("stft", STFTS)
def test_numpy_and_the_compiler_give_the_same_bits(stft):
    _, noisy, *members = map(stft.analyse, np.float32(signals()[:, :4_000]))
    arguments = shaken(size_for(stft)), stft, noisy, members, [True, True], MEMBER_WEIGHTS
    with uncompiled():
        expected = applied(*arguments)
    np.testing.assert_array_equal(applied(*arguments), expected)


@pytest.mark.parametrize("stft", STFTS)
def test_eight_bits_give_nearly_what_floats_do(stft):
    grid, size = grid_of(stft), dataclasses.replace(size_for(stft), width=72, hidden_size=32)
    _, noisy, *members = map(stft.analyse, np.float32(signals()))
    features, _ = describe(noisy, noisy, members, np.ones(2, bool), MEMBER_WEIGHTS, grid)
    exact, rounded = (
        compile_network(shaken(size), size, kind)(features[:, :, None])
        for kind in (OnnxLayers, eight_bit.EightBitLayers)
    )
    assert 25 < snr_db(exact.ravel(), rounded.ravel()) < 80


def test_a_model_that_inherits_one_member_acts_as_its_parent_did_without_the_other():
    stft = Stft()
    _, noisy, *members = map(stft.analyse, np.float32(signals()))
    older = shaken(size_for(stft))
    older["output.bias"][-2] = -50  # the member that goes was only listened to
    absent = np.stack([members[0] * np.nan, members[1]])
    expected = applied(older, stft, noisy, absent, [False, True], MEMBER_WEIGHTS)
    newer = inherit(older, ["gone", "kept"], ["new", "kept"], np.array([1e-9, 1], "f"))
    found = applied(newer, stft, noisy, np.stack(members), [True, True], np.array([1e-9, 1], "f"))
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
    assert len(spans[0]) <= 525 and len(set(map(len, spans))) == 1
    assert all(a.stop - b.start in (25, 26) for a, b in itertools.pairwise(spans))


def test_the_batch_of_a_gpu_gives_what_the_default_path_does(monkeypatch):
    clean = np.concatenate([sentence(x) for x in range(12)])[: 20 * RATE]
    noisy = np.float32(with_noise(clean, 5, 0))
    default = dsense.load("fast").enhance(noisy, RATE)
    monkeypatch.setattr(applying, "current_device", lambda: "cuda")  # the session stays on the CPU
    assert 35 < snr_db(default, dsense.load("fast").enhance(noisy, RATE)) < 80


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


def test_new_blocks_change_nothing_at_first():
    size = size_for(Stft())
    deeper, older = dataclasses.replace(size, n_blocks=4), shaken(size)
    features = np.random.default_rng(0).normal(size=(12, 9, 2, 16 * size.n_patches)).astype("f")
    found = compile_network(deepened(older, deeper, 1), deeper, OnnxLayers)(features)
    np.testing.assert_allclose(found, compile_network(older, size, OnnxLayers)(features), atol=1e-5)


def test_the_top_band_network_is_the_same_in_training_and_in_use(torch):
    from dsense.stackers.fusion.torch_layers import TorchLayers

    weights = initial_top_weights(7, 3, 0)
    features = np.random.default_rng(0).normal(0, 5, (20, 7)).astype("f")
    layers = TorchLayers({name: torch.tensor(each) for name, each in weights.items()})
    trained = top_network(layers, torch.tensor(features[:, None, None])).sigmoid()[:, 0, 0]
    np.testing.assert_allclose(compile_top_network(weights)(features), trained, atol=1e-5)


def test_the_loss_charges_for_a_removed_voice_only_where_it_could_be_heard(torch):
    from dsense.stackers.fusion.losses import removed_share

    speech = torch.ones(4, 60)
    kept, noise = (torch.tensor(x)[:, None] * speech for x in ([1, 0.5, 0, 0], [0, 0, 0, 9]))
    np.testing.assert_allclose(
        removed_share(kept, speech, noise, 30), [0, 0.25, 1, 0.01], atol=1e-4
    )


def test_a_step_is_that_of_the_optimisers_at_its_rate(torch):
    from dsense.stackers.fusion.descent import Descent

    start = {"a.weight": np.arange(6, dtype="f").reshape(2, 3), "a.bias": np.ones(2, "f")}
    descent = Descent(start, lambda weights: sum(x.sin().sum() for x in weights.values()))
    matrix, bias = (torch.tensor(each, requires_grad=True) for each in start.values())
    muon = torch.optim.Muon([matrix], 0.01, weight_decay=0.02)
    adam = torch.optim.Adam([bias], 0.003, (0.9, 0.98))
    for _ in range(3):
        descent.step(0.01)
        (matrix.sin().sum() + bias.sin().sum()).backward()
        for optimiser in (muon, adam):
            optimiser.step()
            optimiser.zero_grad()
    for name, expected in zip(start, (matrix, bias), strict=True):
        np.testing.assert_allclose(descent.state()[name], expected.detach(), atol=2e-4)
