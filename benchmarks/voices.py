"""Check that a model keeps every kind of voice. Each check is judged on its worst file.

    python benchmarks/voices.py SPEECH [MODEL ...] [--voices 12]

SPEECH is a folder of clean recordings, such as ../shared/corpus/speech/test. The unusual voices
are made here, by code that training does not use.
"""

import argparse
import io
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr
from scipy import linalg, signal

import dsense

RATE = 16_000
VOWELS_HZ = [(730, 1090, 2440), (270, 2290, 3010), (300, 870, 2240), (530, 1840, 2480)]
PITCHES_HZ = (80, 100, 120, 150, 200, 260, 330, 440, 520, 600)

Enhance = Callable[[np.ndarray], np.ndarray]


def at(samples, level_db=0):
    """Scaled to `level_db` over the level of ordinary speech."""
    return samples * (0.03 * 10 ** (level_db / 20) / samples.std())


def hiss(like, level_db, rng):
    return at(rng.standard_normal(len(like)), level_db)


def snr_db(clean, output):
    return 10 * np.log10(clean @ clean / np.sum((output - clean) ** 2))


def si_sdr_db(clean, output):
    return snr_db(clean * (output @ clean) / (clean @ clean), output)


def lost_db(voice, output):
    return -20 * np.log10(max(output @ voice / (voice @ voice), 1e-5))


def vowel(pitch_hz, rng):
    """Harmonics that follow the (sample,) `pitch_hz`, through three resonators."""
    phase = 2 * np.pi * np.cumsum(pitch_hz) / RATE
    sound = sum(np.sin(k * phase) / k for k in range(1, int(7_600 / pitch_hz.max())))
    for hz, width in zip(VOWELS_HZ[rng.integers(len(VOWELS_HZ))], (80, 100, 140), strict=True):
        pole = np.exp((2j * hz - width) * np.pi / RATE)
        sound = signal.lfilter([1], np.poly([pole, pole.conjugate()]).real, sound)
    return at(sound * signal.windows.tukey(len(sound), 0.03))


def looped_period(speech, pitch_hz):
    """The speech's loudest pitch period, repeated at the (sample,) `pitch_hz`."""
    start = np.convolve(speech[:-800] ** 2, np.ones(640), "valid").argmax()
    piece = speech[start : start + 640]
    period = 40 + np.correlate(piece, piece, "full")[639 + 40 : 639 + 220].argmax()
    harmonics = np.fft.rfft(piece[200 : 200 + period])[1 : int(7_600 / pitch_hz.max())]
    phase = 2j * np.pi * np.cumsum(pitch_hz) / RATE
    sound = sum((each * np.exp(k * phase)).real for k, each in enumerate(harmonics, 1))
    return at(sound * signal.windows.tukey(len(sound), 0.03))


def whisper(speech, rng):
    """Noise through each frame's linear predictor."""
    result, window = np.zeros(len(speech)), signal.get_window("hann", 400)
    for start in range(0, len(speech) - 400, 200):
        frame = speech[start : start + 400] * window
        lags = np.correlate(frame, frame, "full")[399:418] + 1e-9 * (np.arange(19) == 0)
        predictor = linalg.solve_toeplitz(lags[:-1], lags[1:])
        air = signal.lfilter([1], [1, *-predictor], rng.standard_normal(600))[200:]
        result[start : start + 400] += air * window * frame.std() / air.std()
    return at(result)


def pitched(speech, factor):
    return at(soxr.resample(speech, RATE * factor, RATE))


def rumble(like, rng):
    low = signal.butter(6, rng.uniform(15, 55), fs=RATE, output="sos")
    return at(signal.sosfilt(low, rng.standard_normal(len(like))), rng.uniform(-5, 15))


def above_rumble(samples):
    return signal.sosfiltfilt(signal.butter(8, 70, "high", fs=RATE, output="sos"), samples)


def measure(enhance: Enhance, speech, other, number: int) -> Iterator[tuple[str, float]]:
    """Yield each check's name and its figure in dB, for two (sample,) voices."""
    rng, seconds = np.random.default_rng(number), np.arange(3 * RATE) / RATE

    def between(voice, hiss_db):
        """What becomes of `voice` between two sentences, and the input there."""
        pause = np.zeros(RATE // 4)
        clean = np.concatenate([speech, pause, voice, pause, speech])
        noisy, span = clean + hiss(clean, hiss_db, rng), slice(len(speech) + len(pause), None)
        return enhance(noisy)[span][: len(voice)], noisy[span][: len(voice)]

    def lost_between(voice):
        return lost_db(voice, between(voice, rng.choice([-20, -30, -60]))[0])

    for depth in (0, 0.03):
        pitch_hz = PITCHES_HZ[(3 * number + bool(depth)) % len(PITCHES_HZ)]
        contour = pitch_hz * (1 + depth * np.sin(2 * np.pi * 5.5 * seconds))
        yield "held vowel: lost", lost_between(vowel(contour, rng))
        yield "held vowel: lost", lost_between(looped_period(speech, contour))
    tune = rng.uniform(110, 400) * 2 ** (np.repeat(rng.integers(8, size=6), RATE // 2) / 12)
    yield "singing: lost", lost_between(vowel(tune * (1 + 0.02 * np.sin(35 * seconds)), rng))
    laugh = vowel(rng.uniform(220, 450) * 2 ** (-seconds / 5), rng) + hiss(seconds, -18, rng)
    yield "laughter: lost", lost_between(at(laugh * np.maximum(np.sin(30 * seconds), 0) ** 2))
    yield "shouting: lost", lost_between(at(np.tanh(60 * np.diff(pitched(other, 1.4))), 12))
    yield "child: lost", lost_between(pitched(other, 1.5))

    output, heard = between(quiet := at(other, -30), -50)
    yield "quiet talker: worse than alone", snr_db(quiet, enhance(heard)) - snr_db(quiet, output)
    both = np.stack([speech, at(np.resize(other, len(speech)), -10)], axis=1)
    shares = linalg.lstsq(both, enhance(both.sum(axis=1) + hiss(speech, -30, rng)))[0]
    yield "second talker: lost", -20 * np.log10(max(shares[1], 1e-5))

    age = np.arange(int(1.5 * RATE)) / (1.5 * RATE)
    response = rng.standard_normal(len(age)) * 1e-3**age
    response[0] = np.linalg.norm(response) * 10 ** (rng.uniform(-10, 3) / 20)
    band, file = signal.butter(4, (300, 3400), "band", fs=RATE, output="sos"), io.BytesIO()
    soundfile.write(file, 2 * signal.sosfilt(band, speech)[::2], 8_000, "GSM610", format="WAV")
    for name, clean in {
        "clean": speech,
        "whisper": whisper(speech, rng),
        "hall": at(signal.fftconvolve(speech, response)),
        "telephone": soxr.resample(soundfile.read(io.BytesIO(file.getvalue()))[0], 8_000, RATE),
        "clipped": speech.clip(-0.03, 0.03),
    }.items():
        yield f"{name}: SI-SDR", si_sdr_db(clean, output := enhance(clean))
        yield "those five, above 70 Hz: SI-SDR", si_sdr_db(*above_rumble([clean, output]))

    noisy = speech + hiss(speech, -10, rng)
    plain = snr_db(speech, enhance(noisy))
    bang = at(rng.standard_normal(RATE // 2) * np.exp(-seconds[: RATE // 2] / 0.08), 20)
    yield "after a bang: worse", plain - snr_db(speech, enhance(np.r_[bang, noisy])[len(bang) :])
    yield "DC offset: worse", plain - snr_db(speech, enhance(noisy + 0.2))
    # Some clean recordings have rumble of their own, which must not count as speech.
    clean = above_rumble(speech)
    still, shaken = (enhance(noisy - speech + clean + x) for x in (0, rumble(speech, rng)))
    yield "rumble: worse", snr_db(clean, still) - snr_db(clean, shaken)
    bass = vowel(np.full(len(seconds), 80.0), rng)
    clean = np.r_[speech, bass]
    output = enhance(clean + rumble(clean, rng) + hiss(clean, -30, rng))
    yield "bass in rumble: lost", lost_db(bass, output[len(speech) :])
    gains = np.where(np.arange(len(speech)) < len(speech) // 2, 1, rng.choice([0.1, 10]))
    yield "level jump: worse", plain - snr_db(speech, enhance(noisy * gains) / gains)
    window = signal.windows.tukey(4 * RATE // 10, 0.2)
    start = signal.fftconvolve(above_rumble(speech) ** 2, window, "valid").argmax()
    word = np.pad(at(above_rumble(speech)[start:][: len(window)] * window), 3 * RATE)
    yield "lone word: lost", lost_db(word, enhance(word + hiss(word, -5, rng)))


def limit_db(check: str) -> float:
    """The least SI-SDR, or else the most that may be lost."""
    limits = {"quiet talker": 2, "second talker": 2, "after a bang": 0.5, "DC offset": 0.5}
    return 20 if check.endswith("SI-SDR") else limits.get(check.partition(":")[0], 1)


def worst_figures(model: str, voices: list[np.ndarray]) -> dict[str, float]:
    runner, figures = dsense.load(model), {}
    for number, speech in enumerate(voices):
        other = voices[number - 1]
        for check, value in measure(lambda x: runner.enhance(x, RATE), speech, other, number):
            figures.setdefault(check, []).append(float(value))
    return {k: (min if k.endswith("SI-SDR") else max)(v) for k, v in figures.items()}


def passes(check: str, value: float) -> bool:
    return value >= limit_db(check) if check.endswith("SI-SDR") else value <= limit_db(check)


def read_voice(path: Path) -> np.ndarray:
    """The first four seconds."""
    samples, rate = soundfile.read(path, always_2d=True)
    samples = soxr.resample(samples[: 4 * rate, 0], rate, RATE)
    return at(samples - samples.mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("speech", type=Path)
    parser.add_argument("models", nargs="*", default=["fast", "best"])
    parser.add_argument("--voices", type=int, default=12)
    args = parser.parse_args()
    paths = sorted(x for x in args.speech.rglob("*") if x.suffix in (".flac", ".opus", ".wav"))
    chosen = np.linspace(0, len(paths) - 1, args.voices).astype(int)
    voices = [read_voice(paths[each]) for each in chosen]
    results = [worst_figures(model, voices) for model in args.models]
    print(f"| Worst file, dB | Limit | {' | '.join(args.models)} |")
    print("|---" * (2 + len(results)) + "|")
    for check in results[0]:
        cells = (f"{x[check]:.1f}{'' if passes(check, x[check]) else ' (miss)'}" for x in results)
        print(f"| {check} | {limit_db(check):g} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
