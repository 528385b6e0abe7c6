"""Print the mean SNR above 8.5 kHz of folders of enhanced audio.

    python benchmarks/top_band.py CLEAN FOLDER...

Only clean files that have speech up there count: at least -40 dB of their power.
"""

import sys
from pathlib import Path

import numpy as np
import soundfile
from scipy import fft


def top_spectrum(path: Path) -> tuple[np.ndarray, float]:
    """The (frequency,) spectrum above 8.5 kHz, and the power of the whole spectrum."""
    samples, rate_hz = soundfile.read(path)
    spectrum = fft.rfft(samples)
    return spectrum[fft.rfftfreq(len(samples), 1 / rate_hz) > 8_500], np.linalg.norm(spectrum) ** 2


def main(clean: Path, *folders: Path) -> None:
    snrs_db = []
    for path in sorted(clean.glob("*.flac")):
        top, whole = top_spectrum(path)
        if (size := np.linalg.norm(top)) ** 2 > 1e-4 * whole:
            outputs = (top_spectrum(next(x.glob(f"{path.stem}.*")))[0] for x in folders)
            snrs_db.append([20 * np.log10(size / np.linalg.norm(x - top)) for x in outputs])
    for folder, snr_db in zip(folders, np.mean(snrs_db, axis=0), strict=True):
        print(f"{folder}: {snr_db:.1f} dB on {len(snrs_db)} files")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
