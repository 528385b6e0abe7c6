import io
import math
import shutil
import subprocess
import tracemalloc

import numpy as np
import pytest
import soundfile
import soxr
from helpers import RATE, sentence, with_noise
from pyloudnorm import Meter

from dsense.dsp.loudness import LoudnessMeter, gated_lufs, loudness_windows


def tone(level_db, seconds, rate=48_000, hz=997, phase=0.0):
    time = np.arange(round(seconds * rate))[:, None] / rate
    return 10 ** (level_db / 20) * np.sin(2 * np.pi * hz * time + phase)


def speech(rate=RATE, channels=1):
    parts = [sentence(0), np.zeros(RATE), 0.2 * with_noise(sentence(1))]
    samples = soxr.resample(np.concatenate(parts), RATE, rate)
    return np.stack([np.roll(samples, 999 * n) / (n + 1) for n in range(channels)], axis=1)


def lufs(samples, rate=48_000):
    return LoudnessMeter.of([samples], rate).lufs()


@pytest.mark.parametrize("rate", [3_000, 8_000, 11_025, 44_100, 48_000, 192_000])
def test_the_standards_tone_reads_the_same_at_any_rate(rate):
    assert lufs(tone(0, 1, rate), rate) == pytest.approx(-3.01, abs=0.02)


def test_both_gates_leave_out_quiet_passages():
    levels = [(-72, 2), (-36, 2), (-23, 20), (-36, 2), (-72, 2)]
    stereo = np.concatenate([tone(*each, 8_000) for each in levels]).repeat(2, axis=1)
    assert lufs(stereo, 8_000) == pytest.approx(-23, abs=0.1)


@pytest.mark.parametrize(("rate", "channels"), [(16_000, 1), (22_050, 2), (48_000, 5)])
def test_it_agrees_with_pyloudnorm_at_the_standards_rate(rate, channels):
    samples = speech(rate, channels)[: 4 * rate]
    expected = Meter(48_000, "DeMan").integrated_loudness(soxr.resample(samples, rate, 48_000))
    assert lufs(samples, rate) == pytest.approx(expected, abs=0.02)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")
@pytest.mark.parametrize(("rate", "channels"), [(44_100, 2), (48_000, 6)])
def test_it_agrees_with_ffmpeg(rate, channels, tmp_path):
    samples = speech(rate, channels)[: 4 * rate]
    soundfile.write(path := tmp_path / "speech.flac", samples, rate)
    command = ["ffmpeg", "-nostdin", "-i", path, "-af", "ebur128=peak=true", "-f", "null", "-"]
    words = subprocess.run(command, capture_output=True, text=True).stderr.split("Summary:")[-1]
    loudness, peak = (float(words.split(name)[1].split()[0]) for name in ("I:", "Peak:"))
    meter = LoudnessMeter.of([samples], rate)
    assert (meter.lufs(), meter.true_peak_db()) == pytest.approx((loudness, peak), abs=0.1)


def test_the_blocks_sizes_do_not_matter():
    samples = speech(11_025, 2)
    cuts = np.sort(np.r_[0, 1, 5, 5, np.random.default_rng(0).integers(len(samples), size=40)])
    whole, split = (LoudnessMeter.of(x, 11_025) for x in ([samples], np.split(samples, cuts)))
    assert split.lufs() == pytest.approx(whole.lufs(), abs=1e-3)
    assert split.true_peak_db() == pytest.approx(whole.true_peak_db(), abs=1e-3)


def test_blocks_can_be_measured_apart():
    samples = np.tile(speech(8_000), (6, 1))
    windows = [loudness_windows(each, 8_000) for each in np.array_split(samples, 2)]
    assert gated_lufs(np.concatenate(windows)) == pytest.approx(lufs(samples, 8_000), abs=0.1)


def test_memory_does_not_hold_the_audio():
    meter, block = LoudnessMeter(1_000), tone(-20, 60, 1_000, hz=200)
    meter.add(block)
    tracemalloc.start()
    for _ in range(5):
        meter.add(block)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < block.nbytes / 2


@pytest.mark.parametrize("seconds", [0.05, 0.25, 0.399, 0.4, 0.45])
def test_a_short_clip_is_as_loud_as_a_long_one(seconds):
    assert lufs(tone(-20, seconds)) == pytest.approx(-23.01, abs=0.05)


@pytest.mark.parametrize("samples", [np.zeros((0, 1)), np.zeros((9, 2)), tone(-80, 1)])
def test_silence_has_no_loudness_and_is_left_alone(samples):
    assert LoudnessMeter.of([samples], 48_000).gain_to(-23) == (1, -math.inf, False)


def test_a_peak_between_samples_is_found():
    samples = tone(0, 0.5, hz=12_000, phase=np.pi / 4) * np.hanning(24_000)[:, None]
    assert np.abs(samples).max() < 0.71
    assert LoudnessMeter.of([samples], 48_000).true_peak_db() == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize("level_db", [-45, -10, 20])
def test_the_gain_reaches_the_target_even_from_near_the_gate(level_db):
    samples = speech() * 10 ** (level_db / 20)
    gain = LoudnessMeter.of([samples], RATE).gain_to(-30)
    assert lufs(samples * gain.factor, RATE) == pytest.approx(-30, abs=0.01)
    assert gain.lufs == pytest.approx(-30, abs=0.01) and not gain.is_limited


def test_the_gain_stops_at_the_ceiling():
    samples = speech()
    gain = LoudnessMeter.of([samples], RATE).gain_to(-5)
    peak = np.abs(soxr.resample(samples * gain.factor, RATE, 16 * RATE)).max()
    assert 20 * np.log10(peak) == pytest.approx(-1, abs=0.1)
    assert gain.is_limited and gain.lufs == pytest.approx(lufs(samples * gain.factor, RATE))


def test_opus_does_not_clip_under_the_lossy_ceiling():
    samples, file = speech(), io.BytesIO()
    gain = LoudnessMeter.of([samples], RATE).gain_to(-5, is_lossy=True)
    soundfile.write(file, samples * gain.factor, RATE, "OPUS", format="OGG")
    assert 0.6 < np.abs(soundfile.read(io.BytesIO(file.getvalue()))[0]).max() < 1
