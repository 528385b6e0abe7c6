"""Word error rate: substitutions, deletions and insertions, over the transcripts' words."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.resampling import resample
from dsense.metrics.base import Column, Metric, MetricInput, UndefinedError, Values
from dsense.metrics.languages import ENGLISH, words_of
from dsense.metrics.recognisers import RATE_HZ, Recogniser, quietest_moment
from dsense.metrics.silence import MUTED_POWER, is_silent

_LONGEST_SAMPLES = 30 * RATE_HZ  # all that Whisper hears at once
_PEAK = 0.5  # recognisers hear differently at different levels; this is speech at about -24 dBFS


class WordErrors(Metric):
    """`language` is a code such as "en".

    This is the textbook rate, so invented words can take it past 100%. A limit would hide the harm
    of an enhancer that makes a recogniser invent them.
    """

    version: ClassVar[int] = 2
    columns: ClassVar = {"wer": Column("word error rate", "%", 1, sign=-1, weight="words")}
    needs_clean: ClassVar[bool] = False
    needs_transcript: ClassVar[bool] = True

    recogniser: Recogniser
    language: str = ENGLISH

    def packages(self) -> Sequence[str]:
        return ["jiwer", "whisper-normalizer", *self.recogniser.packages]

    def load(self) -> object:
        return self.recogniser.load(self.language)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"language": self.language, **self.recogniser.identity()}

    def prepare(self, recordings: Iterable[MetricInput]) -> None:
        stretches = (x for audio in recordings if audio.transcript for x in _clips(audio))
        self.recogniser.hear_ahead((x for clips, _ in stretches for x in clips), self.language)

    def measure(self, audio: MetricInput) -> list[Values]:
        if not (said := words_of(audio.transcript, self.language)):
            raise UndefinedError("there is no transcript, or it has no words")
        edits = {
            each: count_edits(said, words_of(each, self.language)) for each in self._texts(audio)
        }
        heard = min(edits, key=edits.__getitem__)
        errors, words = edits[heard], len(said)
        return [{"wer": errors / words, "word_errors": errors, "words": words, "heard": heard}]

    def _texts(self, audio: MetricInput) -> list[str]:
        """Return each text that the recording can be heard as.

        Nothing says which channels a transcript covers. It may be one channel, speakers who take
        turns on different channels, or one channel after another.
        """
        stretches = []
        for clips, numbers in _clips(audio):
            texts = [self.recogniser.transcribe(each, self.language).strip() for each in clips]
            stretches.append(["" if number is None else texts[number] for number in numbers])
        mixed, *alone = [" ".join(filter(None, x)) for x in zip(*stretches, strict=True)] or [""]
        return [mixed, *alone, *(" ".join(x) for x in (alone, alone[::-1]) if x)]


def count_edits(said: list[str], heard: list[str]) -> int:
    import jiwer

    edits = jiwer.process_words(" ".join(said), " ".join(heard))
    return edits.substitutions + edits.deletions + edits.insertions


def _clips(audio: MetricInput) -> Iterator[tuple[list[NDArray], list[int | None]]]:
    """For each stretch, the (sample,) clips to hear, and the number of each signal's clip.

    The signals are the mix and then each channel. A copy of an earlier one shares its clip. A
    silent one has none, since a recogniser may make words up, and some of them would be right.
    """
    peaks = np.zeros(1, np.float32)
    for channels in _stretches(audio):
        signals = np.vstack([_mixed(channels), channels]) if len(channels) > 1 else channels
        # The peak so far sets the level, so that a long pause is not turned up.
        peaks = np.maximum(peaks, np.abs(signals).max(axis=1))
        clips, numbers = list[NDArray](), list[int | None]()
        for signal, peak in zip(signals, peaks, strict=True):
            if is_silent(signal):
                numbers.append(None)
            elif copies := [at for at, each in enumerate(clips) if _is_copy(each, signal)]:
                numbers.append(copies[0])
            else:
                numbers.append(len(clips))
                clips.append(signal * (_PEAK / peak))
        yield clips, numbers


def _mixed(channels: NDArray) -> NDArray:
    """Sum (channel, sample). A channel that would cancel the loudest one is inverted first."""
    loudest = channels[channels.var(axis=1).argmax()]
    return np.copysign(np.float32(1), channels @ loudest) @ channels


def _is_copy(one: NDArray, other: NDArray) -> bool:
    """Whether two (sample,) signals differ only in level or polarity."""
    return bool(1 - np.corrcoef(one, other)[0, 1] ** 2 < MUTED_POWER)


def _stretches(audio: MetricInput) -> Iterator[NDArray]:
    """Yield (channel, sample) at `RATE_HZ`, up to 30 s long and cut at a quiet moment."""
    waiting = np.zeros((0, 0), np.float32)
    for chunk in audio.chunks:
        more = np.array([resample(each, audio.rate_hz, RATE_HZ) for each in chunk[:, 0]])
        waiting = np.hstack([waiting, more]) if waiting.size else more
        while waiting.shape[1] > _LONGEST_SAMPLES:
            cut = quietest_moment(waiting, _LONGEST_SAMPLES * 2 // 3, _LONGEST_SAMPLES)
            yield waiting[:, :cut]
            waiting = waiting[:, cut:]
    if waiting.size:
        yield waiting
