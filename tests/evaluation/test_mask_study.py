"""Weiss & Ellis's pipeline from end to end, at a small size."""

import csv
import json
import shutil

import numpy as np
import pytest
import xarray as xr
from helpers import (
    DEMO_SPEECH,
    RATE,
    causes,
    read,
    sentence,
    snr_db,
    with_noise,
    write,
    write_pairs,
)
from sklearn.metrics import mutual_info_score
from sklearn.svm import SVC

import dsense
from dsense.dsp.features import Features, with_context
from dsense.metrics.mask_errors import MaskErrors, magnitude_snr
from dsense.model import Model
from dsense.pipeline import Pipeline
from dsense.stackers.kernel_stackers import FrameSample
from dsense.stats.kernels import Bank

STFT = '[stft]\nsample_rate_hz = 8000\nframe_samples = 128\nhop_samples = 64\nwindow = "hann"\n'
STUDY = f"""{STFT}
[stacker]
method = "rvm"
frames = 500
kernel = ["Cauchy", "gaussian"]
width = [0.02, 1]
validation_bins = 3

[synthesis]
method = "gmm"
components = 16
passes = 5

[figures]
classifier = "svm"
rival = "pitch"

[variants]
svm = {{ method = "kernel-svm", frames = 500, kernel = "gaussian", width = 1, c = [0.01, 1] }}
pitch = {{ method = "pitch", training_rows = 8, synthesis = {{ method = "masking" }} }}
"""


def pipeline(folder, text):
    (folder / "own.toml").write_text(text)
    return folder / "own.toml"


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("pairs"), 8)


@pytest.fixture(scope="module")
def study(tmp_path_factory, on):
    root = tmp_path_factory.mktemp("study")
    for number in range(12):
        write(root / f"{'ab'[number >= 9]}/{number}.wav", sentence(3 * number)[: 2 * RATE])
    write(root / "noise/$hum^/1.wav", np.sin(np.arange(RATE) ** 1.1 / 9) / 9)
    options = {"snrs_db": [0, 10], "rate_hz": 8_000, "crossed": True, **on}
    dsense.mix(root / "a", root / "noise", root / "train", synthetic=["white"], **options)
    dsense.mix(root / "b", root / "noise", root / "test", synthetic=["white", "pink"], **options)
    sets = {"train": root / "train", "test": root / "test", "speech": DEMO_SPEECH / "john"}
    outcome = dsense.run(pipeline(root, STUDY), root / "out", **sets, **on)
    assert causes(outcome) == {}
    return outcome


@pytest.mark.slow
def test_the_masks_and_their_syntheses_help(study):
    masks = study.facts["masks"]
    rvm, svm, pitch = (masks[name]["seen"] for name in ("stacker", "svm", "pitch"))
    assert masks["oracle"]["seen"]["accuracy"] == 1
    assert min(rvm["accuracy"], svm["accuracy"]) > 0.8
    assert masks["stacker"]["vectors_per_frequency"] < masks["svm"]["vectors_per_frequency"] / 3
    assert rvm["gmm_soft_db"] > rvm["refiltering_hard_db"] > rvm["noisy_db"]
    assert rvm["gmm_hard_db"] > rvm["refiltering_hard_db"]
    assert 0 < pitch["information_bits"] < rvm["information_bits"] < pitch["joint_information_bits"]
    assert "gmm_hard_db" not in pitch
    assert study.systems["stacker"]["sdr_gain"] > 3


@pytest.mark.slow
def test_cross_validation_passes_over_a_useless_width_and_cost(study):
    masks = study.facts["masks"]
    assert masks["stacker"]["kernel"].endswith("width 1") and masks["svm"]["kernel"].endswith("C 1")
    assert len(study.facts["training"]["validation_accuracy"]) == 4


@pytest.mark.slow
def test_the_figures_numbers_follow_from_the_store(study):
    store, stft = (
        xr.open_zarr(study.output / "test.zarr"),
        Model.load(study.output / "model").pipeline.stft,
    )
    rows = store.isel(utterance=((store.noise_type == "pink") & (store.snr_db == 10)).values)
    right = []
    for name in rows.utterance.values:
        row = rows.sel(utterance=name)
        noisy, clean = (row[f"{x}_waveform"].dropna("sample").values for x in ("noisy", "clean"))
        truth = np.abs(stft.analyse(clean)) > np.abs(stft.analyse(noisy - clean))
        right.append(truth == (row.stacker_mask[0].dropna("frame").values > 0.25))
    with (study.output / "figures/measures.csv").open() as file:
        lines = {(x["system"], x["noise_type"], x["snr_db"]): x for x in csv.DictReader(file)}
    line = lines["stacker", "pink", "10"]
    assert (line["novelty"], line["rows"], lines["svm", "white", "0"]["novelty"]) == (
        "unseen",
        "3",
        "seen",
    )
    assert float(line["accuracy"]) == pytest.approx(np.concatenate(right).mean(), abs=2e-4)
    assert len(list(study.output.glob("figures/figure-?.png"))) == 7
    assert (study.output / "report.html").read_text().count('alt="Figure') == 7


@pytest.mark.slow
def test_the_model_keeps_a_files_rate_silence_and_level(study, tmp_path, on):
    speech = np.pad(sentence(50) / 4, (RATE, 0))
    noisy = np.r_[speech[:RATE], with_noise(speech[RATE:], 0)]
    for name, samples in {
        "loud": noisy,
        "quiet": noisy / 64,
        "silent": 0 * noisy,
        "tiny": noisy[-3:],
    }.items():
        write(tmp_path / f"in/{name}.wav", samples, subtype="FLOAT")
    options = {"model": study.output / "model", "store": tmp_path / "store", **on}
    assert causes(dsense.enhance(tmp_path / "in", tmp_path / "out", **options)) == {}
    loud, quiet, silent = (read(tmp_path / f"out/{x}.wav") for x in ("loud", "quiet", "silent"))
    assert snr_db(speech, loud) > snr_db(speech, noisy) + 3 and snr_db(loud, 64 * quiet) > 40
    assert not silent.any() and np.abs(loud[: RATE // 2]).max() < 1e-6


@pytest.mark.slow
def test_both_masks_join_an_ensemble_whose_model_stands_alone(study, tmp_path, pairs, on):
    shutil.copytree(study.output / "model", tmp_path / "first")
    text = '[enhancers.pitch]\n[enhancers.rvm]\nmodel = "first"\n[stacker]\nmethod = "mean"\n'
    outcome = dsense.run(pipeline(tmp_path, text), tmp_path / "out", train=pairs, test=pairs, **on)
    assert min(outcome.systems[name]["sdr_gain"] for name in ("pitch", "rvm", "stacker")) > 1
    with pytest.raises(dsense.DsenseError, match="holds the member rvm"):
        dsense.train(tmp_path / "out/train.zarr", tmp_path / "first", **on)
    shutil.rmtree(tmp_path / "first")
    clean = write(tmp_path / "clean.wav", sentence(1))
    assert dsense.enhance(clean, tmp_path / "a.wav", model=tmp_path / "out/model", **on).done == 1
    top = [
        np.abs(np.fft.rfft(read(x))[-len(read(x)) // 5 :]).sum()
        for x in (clean, tmp_path / "a.wav")
    ]
    assert top[1] > 0.1 * top[0]  # the members work at 8 kHz, but cut nothing off


@pytest.mark.slow
def test_any_stackers_mask_can_be_reconstructed_and_an_rvm_can_stack_masks(tmp_path, pairs, on):
    text = f"""{STFT}[enhancers.logmmse]\n[stacker]\nmethod = "vote"
        [synthesis]\nmethod = "gmm"\ncomponents = 16\n[figures]
        [variants.mean]\nmethod = "mean"\n[variants.rvm]\nmethod = "rvm"
        features = ["masks", "pitch", "flatness", "centroid", "mfcc"]
        frames = 300\nkernel = "cauchy"\nwidth = 1"""
    path, out = pipeline(tmp_path, text), tmp_path / "out"
    outcome = dsense.run(path, out, train=pairs, test=pairs, **on)
    vote, rvm = (outcome.facts["masks"][name]["unknown"] for name in ("stacker", "rvm"))
    assert outcome.facts["masks"]["mean"]["unknown"]["accuracy"] == vote["accuracy"]
    assert vote["gmm_hard_db"] > vote["refiltering_hard_db"] and rvm["accuracy"] > vote["accuracy"]
    assert dsense.train(out / "train.zarr", out / "model", **on).reused
    assert dsense.train(out / "train.zarr", out / "model", speech=DEMO_SPEECH / "cori", **on).done
    member = pipeline(tmp_path, '[enhancers.rvm]\nmodel = "out/variants/rvm"')
    with pytest.raises(dsense.DsenseError, match="members of its own"):
        dsense.extract(pairs, tmp_path / "store", pipeline=member, **on)


def test_the_saved_svm_is_scikit_learns_and_a_bin_of_one_class_is_constant(tmp_path, on):
    rng = np.random.default_rng(0)
    tone = np.sin(2 * np.pi * 1_000 * np.arange(8_000) / 8_000) / 4
    noisy = tone + rng.normal(0, 0.01, 8_000)
    clean = tone + (noisy - tone) * (np.arange(8_000) % 2_000 < 900) * 0.9
    for side, samples in ("noisy", noisy), ("clean", clean):
        write(tmp_path / f"pairs/{side}/a.wav", samples, 8_000, "FLOAT")
    text = f'{STFT}[stacker]\nmethod = "kernel-svm"\nkernel = "gaussian"\nwidth = 1\nc = 2'
    dsense.extract(tmp_path / "pairs", tmp_path / "store", pipeline=pipeline(tmp_path, text), **on)
    bank = Bank.of(
        Model.load(dsense.train(tmp_path / "store", tmp_path / "model", **on).output).arrays
    )
    stft, noisy = bank.design.stft, noisy.astype(np.float32)
    labels = np.abs(stft.analyse(clean)) > np.abs(stft.analyse(noisy - clean))
    points = with_context(Features(noisy, stft).gather(["spectrum"]), np.arange(len(labels)), 5)
    points, gain = (points - bank.centres) * bank.scales, bank.gain(noisy)
    assert labels[:, 16].all() and gain[:, 16].all() and not bank.weights[16, :-1].any()
    for bin in (3, 40, 60):
        peer = SVC(C=2, gamma=bank.design.length**-2).fit(points, labels[:, bin])
        assert np.mean(peer.predict(points) == gain[:, bin]) > 0.99


@pytest.mark.slow
def test_a_damaged_mixture_is_refused(study, tmp_path):
    folder = shutil.copytree(study.output / "model", tmp_path / "model")
    description = json.loads((folder / "model.json").read_text())
    description["pipeline"]["synthesis"]["components"] = 17
    (folder / "model.json").write_text(json.dumps(description))
    with pytest.raises(dsense.DsenseError, match="damaged"):
        Model.load(folder)


@pytest.mark.slow
def test_a_mask_does_not_depend_on_distant_sound_or_on_silence(study):
    bank = Bank.of(Model.load(study.output / "model").arrays)
    noisy = read(study.output.parent / "test/noisy/mix_000003.flac")
    alone = bank.gain(noisy)[:-10]
    followed = bank.gain(np.r_[noisy, np.zeros(20_000), 10 * noisy])[: len(alone)]
    np.testing.assert_allclose(followed, alone, atol=0.01)


def test_too_little_speech_is_refused_before_any_extraction(tmp_path, pairs, on):
    text = '[enhancers.mmse]\n[variants.gmm.synthesis]\nmethod = "gmm"'
    with pytest.raises(dsense.DsenseError, match=r"too few for 512 components.* --speech"):
        dsense.run(pipeline(tmp_path, text), tmp_path / "a", train=pairs, test=pairs, **on)
    few = write(tmp_path / "few.wav", sentence(0))
    with pytest.raises(dsense.DsenseError, match=r"few\.wav: .* too few for 512 components"):
        dsense.run("rvm-2006", tmp_path / "b", train=pairs, test=pairs, speech=few, **on)
    assert not list(tmp_path.glob("*/train.zarr"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[stacker]\nmethod = "rvm"\nkernel = "gausian"', "unknown kernel 'gausian'.*'gaussian'"),
        ('[stacker]\nmethod = "rvm"\nkernel = []', "one or more"),
        ('[stacker]\nmethod = "rvm"\nframes = 50000', "20000"),
        ('[stacker]\nmethod = "rvm"\nfeatures = "masks"', "no enhancers"),
        ('[stacker]\nmethod = "rvm"\n[synthesis]\nmethod = "gm"', "Did you mean 'gmm'"),
        ('[stacker]\nmethod = "rvm"\n[figures]\nrival = "pitch"', "unknown variant 'pitch'"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, message):
    with pytest.raises(dsense.DsenseError, match=message):
        Pipeline.load(pipeline(tmp_path, text))


def test_measures_match_their_definitions():
    rng = np.random.default_rng(0)
    clean, noise = rng.normal(size=(2, 40, 5)) + 1j * rng.normal(size=(2, 40, 5))
    truth = np.abs(clean) > np.abs(noise)
    mask, other = (truth ^ (rng.random(truth.shape) < share) for share in (0.2, 0.3))
    halves = [
        MaskErrors.of(clean[x], (clean + noise)[x], mask[x], other[x], {})
        for x in (np.s_[:9], np.s_[9:])
    ]
    found = (halves[0] + halves[1]).measures()
    for name, labels in ("information_bits", mask), ("joint_information_bits", 2 * mask + other):
        assert found[name] == pytest.approx(
            mutual_info_score(truth.ravel(), labels.ravel()) / np.log(2)
        )
    assert found["false_accepts"] == pytest.approx(mask[~truth].mean())
    assert found["false_rejects"] == pytest.approx(1 - mask[truth].mean())
    everything = MaskErrors.of(clean, clean + noise, truth | True, other, {}).measures()
    assert everything["speech_deleted"] == 0
    assert everything["noise_added"] == pytest.approx(
        np.average(~truth, weights=np.abs(noise) ** 2)
    )
    assert magnitude_snr(clean, 0.9j * clean) == pytest.approx(20)


@pytest.mark.parametrize("counts", [(5, 9), (1, 9), (1, 1)])
def test_a_fold_is_whole_speakers_or_recordings_or_stretches(counts):
    rng = np.random.default_rng(0)
    origins = np.stack([rng.integers(count, size=300) for count in (*counts, 3)], axis=1)
    folds = FrameSample(300, *[np.zeros(300)] * 3, origins).folds(3)
    groups = origins[:, counts.count(1)]
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups)) and len(set(folds)) == 3
