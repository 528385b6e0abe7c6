"""Word error rate: substitutions, deletions and insertions, over the transcripts' words."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from dsense.audio.resampling import resample
from dsense.scores.base import Column, Metric, Take, UndefinedError, Values, is_silent
from dsense.scores.recognisers import RATE_HZ, Recogniser

_LONGEST_SAMPLES = 30 * RATE_HZ  # all that Whisper hears at once
_PAUSE_SAMPLES, _SEARCHED_PAUSES = RATE_HZ // 10, 100
_UNSPACED = ("zh", "yue", "ja", "th", "lo", "my", "km")


class WordErrors(Metric):
    """`language` is a code such as "en" or "pt-BR"; with none, text is normalised as English."""

    version: ClassVar[int] = 1
    columns: ClassVar = {"wer": Column("word error rate", "%", 1, sign=-1, weight="words")}
    needs_clean: ClassVar[bool] = False
    needs_transcript: ClassVar[bool] = True

    recogniser: Recogniser
    language: str = ""

    def load(self) -> object:
        return self.recogniser.load(self._code)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"language": self._code, **self.recogniser.identity()}

    def measure(self, take: Take) -> list[Values]:
        import jiwer

        normalise = _normaliser(self._code)
        if not (n_words := len((said := normalise(take.transcript)).split())):
            raise UndefinedError("there is no transcript, or it has no words")
        # A recogniser may make words up for silence, and some of them would be right.
        sounding = (each for each in _stretches(take) if not is_silent(each))
        heard = " ".join(self.recogniser.transcribe(x, self._code).strip() for x in sounding)
        edits = jiwer.process_words(said, normalise(heard))
        errors = edits.substitutions + edits.deletions + edits.insertions
        return [{"wer": errors / n_words, "word_errors": errors, "words": n_words, "heard": heard}]

    @property
    def _code(self) -> str:
        return re.split("[-_]", self.language.lower())[0]


def _stretches(take: Take) -> Iterator[NDArray]:
    """(sample,) of the channels' mean at `RATE_HZ`, each cut at a quiet moment."""
    waiting = np.zeros(0, np.float32)
    for piece in take.pieces:
        waiting = np.append(waiting, resample(piece[:, 0].mean(axis=0), take.rate_hz, RATE_HZ))
        while len(waiting) > _LONGEST_SAMPLES:
            first = _LONGEST_SAMPLES - _SEARCHED_PAUSES * _PAUSE_SAMPLES
            pauses = waiting[first:_LONGEST_SAMPLES].reshape(-1, _PAUSE_SAMPLES)
            cut = first + int((pauses.var(axis=1).argmin() + 0.5) * _PAUSE_SAMPLES)
            yield waiting[:cut]
            waiting = waiting[cut:]
    if len(waiting):
        yield waiting


@functools.cache
def _normaliser(language: str) -> Callable[[str], str]:
    """Whisper's. In a script that has no spaces, each character counts as a word."""
    from whisper_normalizer.basic import BasicTextNormalizer
    from whisper_normalizer.english import EnglishTextNormalizer

    if language in ("", "en"):
        rules = EnglishTextNormalizer()
    else:
        rules = BasicTextNormalizer(split_letters=language in _UNSPACED, preserve_marks=True)
    return lambda text: rules(text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
