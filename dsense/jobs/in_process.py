"""Running a small job in this process, which avoids starting a cluster."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from dsense.audio.locations import Location
from dsense.corpus.base import Corpus
from dsense.corpus.sharded import with_records
from dsense.dsp.compiling import uncompiled
from dsense.enhancers.outside import Outside
from dsense.fs.paths import size_in, stamps
from dsense.jobs.session import Home, Session
from dsense.model import Model

_MOST_RECORDINGS, _MOST_BYTES, _MOST_BYTES_OF_SHARDS = 32, 50e6, 10e6
_MOST_SECONDS, _MOST_SECONDS_UNCOMPILED = 120, 30  # of audio, counting each channel
# The common formats that libsndfile reads. FFmpeg's many decoders stay where a crash costs little.
_PLAIN_SUFFIXES = {".wav", ".flac", ".aif", ".aiff", ".ogg", ".opus", ".mp3"}


@contextmanager
def in_process_if_small(
    session: Session, corpus: Corpus, home: Home, model: Model
) -> Iterator[None]:
    """A tiny job also avoids the compiler. Neither happens if the user chose where to run, or has
    an outside member."""
    has_outsider = any(isinstance(each, Outside) for each in model.pipeline.enhancers.values())
    if session.is_chosen or has_outsider or not (inputs := _few_plain_inputs(corpus)):
        yield
        return
    session.in_process, seconds = True, 0.0
    session.probe(inputs, home)
    for each in inputs:
        with suppress(Exception):  # the job itself reports a file that cannot be read
            seconds += session.audio(each).seconds * session.audio(each).n_channels
    session.in_process = seconds <= _MOST_SECONDS
    with uncompiled() if seconds <= _MOST_SECONDS_UNCOMPILED else nullcontext():
        yield


def _few_plain_inputs(corpus: Corpus) -> list[Location]:
    """Empty if they are many, large or not plain."""
    if not corpus.recordings and _size(x.path for x in corpus.shards) <= _MOST_BYTES_OF_SHARDS:
        corpus = with_records(corpus)
    if len(corpus.recordings) > _MOST_RECORDINGS:
        return []
    sides = [side for each in corpus.recordings for side in (each.noisy, each.clean) if side]
    are_plain = all(not x.pipes and x.suffix.lower() in _PLAIN_SUFFIXES for x in sides)
    is_small = are_plain and _size(x.path for x in sides) <= _MOST_BYTES
    return [each.noisy for each in corpus.recordings] if is_small else []


def _size(paths: Iterable[Path]) -> int:
    return sum(map(size_in, stamps(paths).values()))
