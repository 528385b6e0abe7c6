"""Giving audio to a user's program."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from numpy.typing import NDArray

from dsense.audio import writing
from dsense.audio.encodings import Encoding


@contextmanager
def handed_over(
    samples: NDArray, rate_hz: int, words: Iterable[str]
) -> Iterator[tuple[list[str], Path]]:
    """The `words`, with a 16-bit WAV file of (sample,) for `{input}`, and its scratch folder."""
    with tempfile.TemporaryDirectory(prefix="dsense-") as scratch:
        audio = Path(scratch, "input.wav")
        writing.write(audio, Encoding(rate_hz, 1, "WAV", "PCM_16"), [samples[:, None]])
        yield [word.replace("{input}", str(audio)) for word in words], Path(scratch)
