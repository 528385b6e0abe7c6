"""Drawing excerpts from all over a corpus, while opening as little of it as possible."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from dsense.audio.files import AudioFile
from dsense.corpus.base import Corpus, Recording
from dsense.errors import Failure
from dsense.fs.content import digest
from dsense.jobs.session import Home, Session
from dsense.tasks.workers import batched
from dsense.training.adaptation.loading import Excerpt

_LONGEST_SECONDS = 8
_FIRST_RECORDINGS, _LARGEST_VAIN_WAVE = 8, 512
_MOST_DECODED = 20  # times the sample; a file is decoded whole to check it
_FEWEST_GROUPS = 20


@dataclass(frozen=True)
class Sample:
    """`failures` are the recordings that were drawn but could not be read."""

    excerpts: Sequence[Excerpt]
    failures: Sequence[Failure]

    @property
    def seconds(self) -> float:
        return sum(each.seconds for each in self.excerpts)

    @property
    def key(self) -> str:
        """A hash of the audio."""
        return digest([[x.group, x.audio.digest, x.channel, x.start] for x in self.excerpts])


def draw_sample(
    session: Session, corpus: Corpus, side: str, seconds: float, seed: int, home: Home
) -> Sample:
    """About `seconds` of the "noisy" or the "clean" `side`, from as many recordings as it takes."""
    waiting = _spread([x for x in corpus.recordings if getattr(x, side)], seed)
    files, wholes, failures, count = dict[str, AudioFile](), {}, [], _FIRST_RECORDINGS
    while waiting:
        wave, waiting = {x.id: getattr(x, side) for x in waiting[:count]}, waiting[count:]
        session.probe(wave.values(), home)
        for id, location in wave.items():
            try:
                if (audio := session.audio(location)).peak:
                    files[id] = audio
                wholes[location.whole] = session.audio(location.whole).seconds
            except Exception as error:
                failures.append(Failure.of(id, error))
        # One excerpt from each recording would be best, but long files take long to decode.
        lengths = [each.seconds for each in files.values()]
        done = max(
            sum(min(each, _LONGEST_SECONDS) for each in lengths) / seconds,
            min(sum(wholes.values()) / _MOST_DECODED, sum(lengths)) / seconds,
        )
        if done >= 1 or (not files and count >= _LARGEST_VAIN_WAVE):
            break
        count = min(2 * count, int(len(files) * (1 / done - 1)) + 1) if done else 2 * count

    rng, is_few = np.random.default_rng(seed), len(files) < _FEWEST_GROUPS
    turns = zip_longest(*(_excerpts(id, audio, is_few, rng) for id, audio in files.items()))
    excerpts = (each for turn in turns for each in turn if each)
    return Sample([*batched(excerpts, lambda each: each.seconds, seconds), []][0], failures)


def _spread(recordings: Sequence[Recording], seed: int) -> list[Recording]:
    """In a random order in which every speaker, in every folder, has a turn before any has two."""
    turns, places = Counter[tuple[str, str]](), {}
    shuffled = sorted(recordings, key=lambda each: digest(seed, each.id))
    for each in shuffled:
        stratum = each.columns.get("speaker", ""), posixpath.dirname(each.id)
        places[each.id] = turns[stratum]
        turns[stratum] += 1
    return sorted(shuffled, key=lambda each: places[each.id])


def _excerpts(
    id: str, audio: AudioFile, is_few: bool, rng: np.random.Generator
) -> Iterator[Excerpt]:
    """All of a recording, in random order and from random channels.

    If there are few recordings, none can be spared whole, so excerpts are held out one by one.
    """
    count = -(-audio.n_samples // (_LONGEST_SECONDS * audio.rate_hz))
    for at in rng.permutation(count).tolist():
        start, stop = (audio.n_samples * each // count for each in (at, at + 1))
        channel = int(rng.integers(audio.n_channels))
        yield Excerpt(id, f"{id} {at}" if is_few else id, audio, channel, start, stop)
