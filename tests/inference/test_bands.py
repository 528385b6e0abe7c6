"""Members whose sample rate is not the pipeline's."""

import json
import sys

import numpy as np
import pytest
import soxr
from helpers import RATE, read, sentence, snr_db, write
from scipy import signal

import dsense
from dsense.inference.runner import Runner
from dsense.model import Model
from dsense.pipeline import Pipeline

FULL = 48_000
FULL_BAND = "[stft]\nsample_rate_hz = 48000\nframe_samples = 960\nhop_samples = 480\n"
SPEECH = soxr.resample(sentence(0), RATE, FULL) / 4
# A copy of the speech that is mirrored about 12 kHz gives it a top band that comes and goes.
WIDE = SPEECH + 0.3 * SPEECH * np.cos(np.pi * np.arange(len(SPEECH)), dtype=np.float32)
DOWNSAMPLE = (
    "import sys, soundfile as s, soxr; x, r = s.read(sys.argv[1]); "
    "s.write(sys.argv[2], soxr.resample(x, r, 16000), 16000)"
)


def member(name, gain, rate_hz):
    return (
        f"[enhancers.{name}]\nfunction = 'gain.py:apply'\noptions.gain = {gain}\n"
        f"sample_rate_hz = {rate_hz}\n"
    )


@pytest.fixture
def declare(tmp_path):
    (tmp_path / "gain.py").write_text("def apply(x, rate, gain): return gain * x")

    def write_pipeline(text):
        (tmp_path / "own.toml").write_text(text)
        return tmp_path / "own.toml"

    return write_pipeline


def gain_db(output, low_hz, high_hz, given=WIDE):
    hertz, (kept, heard) = signal.welch(np.stack([output, given]), FULL, nperseg=2_048)
    band = (hertz > low_hz) & (hertz < high_hz)
    return 10 * np.log10(kept[band].sum() / heard[band].sum())


@pytest.mark.parametrize("channels", [[1], [1, -0.5]])
def test_a_full_band_member_alone_gives_its_own_output(declare, channels):
    given = np.outer(WIDE + 0.01 * np.sin(np.arange(len(WIDE)) * 1.5), channels)
    model = dsense.load(enhancer="a", pipeline=declare(member("a", 0.6, FULL)))
    assert snr_db(0.6 * given, model.enhance(given, FULL)) > 50


@pytest.mark.parametrize("framing", ["", FULL_BAND], ids=["16 kHz", "48 kHz"])
def test_each_band_is_decided_by_the_members_that_cover_it(declare, framing):
    members = member("a", 1.0, RATE) + member("b", 1.0, 24_000) + member("c", 0.6, FULL)
    pipeline = Pipeline.load(declare(f"{framing}{members}[stacker]\nmethod = 'mean'"))
    given = np.random.default_rng(0).normal(0, 0.1, FULL)
    output = Runner(Model(pipeline, {})).enhance(given, FULL)
    for band, gains in [((0, 7e3), [1, 1, 0.6]), ((8e3, 10e3), [1, 0.6]), ((12e3, 24e3), [0.6])]:
        expected_db = 10 * np.log10(np.mean(np.square(gains)))
        assert gain_db(output, *band, given) == pytest.approx(expected_db, abs=0.3)


@pytest.mark.parametrize(
    "table",
    [
        member("a", 1.0, RATE),
        f"[enhancers.a]\nsample_rate_hz = 48000\n"
        f"command = {json.dumps([sys.executable, '-c', DOWNSAMPLE, '{input}', '{output}'])}",
        "[enhancers.a]\nmethod = 'dtln'",
    ],
    ids=["function", "command that writes 16 kHz", "network"],
)
def test_a_narrow_member_does_not_remove_the_band_above_it(declare, table, request, monkeypatch):
    if "dtln" in table:
        monkeypatch.setenv("DSENSE_MODELS", str(request.getfixturevalue("shared") / "models"))
    output = dsense.load(enhancer="a", pipeline=declare(FULL_BAND + table)).enhance(WIDE, FULL)
    assert gain_db(output, 8_500, 24_000) > (-6 if "dtln" in table else -1)


@pytest.mark.parametrize(("framing", "own_hz", "top_gain"), [(FULL_BAND, RATE, 1), ("", FULL, 0.2)])
def test_a_folder_covers_the_band_of_its_files(tmp_path, declare, framing, own_hz, top_gain, on):
    write(tmp_path / "in/a.wav", WIDE, FULL)
    theirs = SPEECH + top_gain * (WIDE - SPEECH)
    write(tmp_path / "theirs/a.wav", soxr.resample(theirs, FULL, own_hz), own_hz)
    pipeline = declare(f"{framing}[enhancers.a]\nfolder = 'theirs'")
    dsense.enhance(tmp_path / "in", tmp_path / "out", enhancer="a", pipeline=pipeline, **on)
    output = read(tmp_path / "out/a.wav")
    assert gain_db(output, 8_500, 24_000) == pytest.approx(20 * np.log10(top_gain), abs=1)


def test_an_output_that_lost_its_band_is_made_again(tmp_path, declare, monkeypatch, on):
    write(tmp_path / "in/wide.wav", WIDE, FULL)
    write(tmp_path / "in/narrow.wav", sentence(0) / 4)
    options = {"enhancer": "a", "pipeline": declare(member("a", 0.6, FULL)), **on}
    with monkeypatch.context() as patch:  # the keys that the first release gave
        patch.setattr("dsense.jobs.partition_outputs.crosses_bands", lambda *_: False)
        dsense.enhance(tmp_path / "in", tmp_path / "out", **options)
    outcome = dsense.enhance(tmp_path / "in", tmp_path / "out", **options)
    assert (outcome.done, outcome.reused) == (1, 1)
