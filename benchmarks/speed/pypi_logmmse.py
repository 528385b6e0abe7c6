"""Enhance a folder with PyPI's logmmse, for scoring beside ours.

python benchmarks/speed/pypi_logmmse.py NOISY_FOLDER OUT
"""

import sys
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

with np.errstate():  # importing it makes every floating-point warning an error
    from logmmse import logmmse


def enhance(noisy: NDArray, rate_hz: int) -> NDArray:
    """It drops up to two frames at the end; the input fills them in."""
    output = logmmse(noisy.astype(np.float32), rate_hz)
    return np.concatenate([output, noisy[len(output) :]])


def main(source: Path, out: Path) -> None:
    out.mkdir(parents=True)
    for path in sorted(source.iterdir()):
        noisy, rate_hz = soundfile.read(path)
        soundfile.write(out / path.name, enhance(noisy, rate_hz), rate_hz)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
