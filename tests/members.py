"""Outside members, honest and otherwise. Also a program: `members.py NAME INPUT OUTPUT`."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
from scipy import signal


def wiener(samples, rate):
    """A small but real denoiser."""
    transform = signal.ShortTimeFFT(signal.windows.cosine(512), 128, rate)
    spectrum = transform.stft(samples)
    power = np.abs(spectrum) ** 2 + 1e-20
    noise = 8 * np.quantile(power, 0.2, axis=1, keepdims=True)
    return transform.istft(spectrum * np.maximum(1 - noise / power, 0.03), k1=len(samples))


def scaled(samples, rate, gain=1, delay=0, extra=0):
    """Denoises nothing."""
    print("chatter on standard output")
    return gain * np.pad(samples, (delay, extra))[: len(samples) + extra]


def liar(samples, rate):
    return scaled(wiener(samples, rate), rate, gain=-100, delay=384, extra=1)


def reporting_low_pass(samples, rate):
    """Removes all above 3 kHz, and writes the rate and the level of its input to given.json."""
    level_dbfs = 10 * np.log10(np.mean(samples.astype(float) ** 2))
    Path("given.json").write_text(json.dumps([rate, len(samples) / rate, level_dbfs]))
    return signal.sosfiltfilt(signal.butter(8, 3_000, fs=rate, output="sos"), samples)


def hiss(samples, rate):
    return np.random.default_rng(len(samples)).standard_normal(len(samples))


def flaky(samples, rate, fault):
    """Fails on inputs of under a second."""
    if len(samples) >= rate:
        return samples
    match fault:
        case "nan":
            return samples * np.nan
        case "long":
            return np.tile(samples, 3)
        case "short":
            return samples[: -rate // 2]
        case "stereo":
            return np.c_[samples, samples]
        case "exit":
            os._exit(3)
        case "segfault":
            os.kill(os.getpid(), 11)
        case "hang":
            time.sleep(600)
    raise ValueError("no good")


if __name__ == "__main__":
    import soundfile

    name, source, target = sys.argv[1:]
    samples, rate = soundfile.read(source)
    soundfile.write(target, globals()[name](samples, rate), rate, "FLOAT")
