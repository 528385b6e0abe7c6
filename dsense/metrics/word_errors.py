"""Word error rate: substitutions, deletions and insertions, over the transcripts' words."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.resampling import resample
from dsense.errors import DsenseError
from dsense.metrics.base import Column, Metric, MetricInput, UndefinedError, Values, is_silent
from dsense.metrics.recognisers import RATE_HZ, Recogniser

_LONGEST_SAMPLES = 30 * RATE_HZ  # all that Whisper hears at once
_PAUSE_SAMPLES, _SEARCHED_PAUSES = RATE_HZ // 10, 100
_UNSPACED = ("zh", "yue", "ja", "th", "lo", "my", "km")


class WordErrors(Metric):
    """`language` is a code such as "en"; with none, text is normalised as English."""

    version: ClassVar[int] = 1
    columns: ClassVar = {"wer": Column("word error rate", "%", 1, sign=-1, weight="words")}
    needs_clean: ClassVar[bool] = False
    needs_transcript: ClassVar[bool] = True

    recogniser: Recogniser
    language: str = ""

    def packages(self) -> Sequence[str]:
        return ["jiwer", "whisper-normalizer", *self.recogniser.packages]

    def load(self) -> object:
        return self.recogniser.load(self.language)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"language": self.language, **self.recogniser.identity()}

    def measure(self, audio: MetricInput) -> list[Values]:
        import jiwer

        normalise = _normaliser(self.language)
        if not (n_words := len((said := normalise(audio.transcript)).split())):
            raise UndefinedError("there is no transcript, or it has no words")
        # A recogniser may make words up for silence, and some of them would be right.
        sounding = (each for each in _stretches(audio) if not is_silent(each))
        heard = " ".join(self.recogniser.transcribe(x, self.language).strip() for x in sounding)
        edits = jiwer.process_words(said, normalise(heard))
        errors = edits.substitutions + edits.deletions + edits.insertions
        return [{"wer": errors / n_words, "word_errors": errors, "words": n_words, "heard": heard}]


def language_of(named: Iterable[str], transcripts: Iterable[str]) -> str:
    """Return the one language code in `named`, without its region.

    The result is empty if no language is named and the transcripts look like English.
    """
    codes = {re.split("[-_]", each.strip().lower())[0] for each in set(named)}
    codes = {"en" if each in ("eng", "english") else each for each in codes}
    if len(codes) > 1 or not all(re.fullmatch("[a-z]{2,3}", each) for each in codes):
        raise DsenseError(
            f"The language must be one code, but it is {', '.join(sorted(codes)[:5])}. "
            f"Give --language, such as en, fr or zh."
        )
    letters = list(filter(str.isalpha, "".join(itertools.islice(transcripts, 1_000))))
    if not codes and sum(map(str.isascii, letters)) < 0.99 * len(letters):
        raise DsenseError("The transcripts may not be English. Give --language, such as en or fr.")
    return min(codes, default="")


def _stretches(audio: MetricInput) -> Iterator[NDArray]:
    """(sample,) of the channels' mean at `RATE_HZ`, each cut at a quiet moment."""
    waiting = np.zeros(0, np.float32)
    for chunk in audio.chunks:
        waiting = np.append(waiting, resample(chunk[:, 0].mean(axis=0), audio.rate_hz, RATE_HZ))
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
    """Whisper's normaliser. In a script that has no spaces, each character counts as a word."""
    from whisper_normalizer.basic import BasicTextNormalizer
    from whisper_normalizer.english import EnglishTextNormalizer

    if language in ("", "en"):
        rules = EnglishTextNormalizer()
    else:
        rules = BasicTextNormalizer(split_letters=language in _UNSPACED, preserve_marks=True)
    return lambda text: rules(text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
