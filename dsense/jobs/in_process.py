"""Running a small job in this process, which avoids starting a cluster."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from dsense.audio.locations import Location
from dsense.corpus.base import Corpus
from dsense.corpus.listing import Listing
from dsense.corpus.sharded import with_records
from dsense.dsp.compiling import uncompiled
from dsense.enhancers.outside import Outside
from dsense.fs.paths import size_in, stamps
from dsense.jobs.session import Home, Session
from dsense.model import Model

_MOST_FILES, _MOST_BYTES, _MOST_BYTES_OF_SHARDS = 32, 50e6, 10e6
_MOST_SECONDS, _MOST_SECONDS_UNCOMPILED = 120, 30  # of audio, counting each channel
_LIGHT_FACTOR = 5  # work that runs no model may have this many times the files and seconds
MOST_LIGHT_SECONDS = _LIGHT_FACTOR * _MOST_SECONDS
# The common formats that libsndfile reads. FFmpeg's many decoders stay where a crash costs little.
_PLAIN_SUFFIXES = {".wav", ".flac", ".aif", ".aiff", ".ogg", ".opus", ".mp3"}


@contextmanager
def in_process_if_small(
    session: Session, listing: Listing, home: Home, model: Model
) -> Iterator[None]:
    """For work that runs `model`. A tiny job also avoids the compiler."""
    seconds, members = math.inf, model.pipeline.enhancers.values()
    corpus, is_large = listing.first, len(listing.partitions) > 1
    if not (is_large or session.is_chosen or any(isinstance(x, Outside) for x in members)):
        if not corpus.recordings and _size(x.path for x in corpus.shards) <= _MOST_BYTES_OF_SHARDS:
            corpus = with_records(corpus)
        if 0 < len(corpus.recordings) <= _MOST_FILES and _are_plain(_sides(corpus)):
            seconds = _seconds_here(session, [each.noisy for each in corpus.recordings], home)
    session.in_process = seconds <= _MOST_SECONDS
    with uncompiled() if seconds <= _MOST_SECONDS_UNCOMPILED else nullcontext():
        yield


def probe_for_light_work(session: Session, files: Sequence[Location], home: Home | None) -> None:
    """Probe the files of work that runs no model. If they are few, that work stays here too."""
    if not session.is_chosen and len(files) <= _LIGHT_FACTOR * _MOST_FILES and _are_plain(files):
        session.in_process = _seconds_here(session, files, home) <= MOST_LIGHT_SECONDS
    else:
        session.probe(files, home)


def _sides(corpus: Corpus) -> list[Location]:
    return [side for each in corpus.recordings for side in (each.noisy, each.clean) if side]


def _are_plain(files: Sequence[Location]) -> bool:
    """Whether they are safe and quick to decode in this process."""
    are_common = all(not x.pipes and x.suffix.lower() in _PLAIN_SUFFIXES for x in files)
    return are_common and _size(each.path for each in files) <= _MOST_BYTES


def _seconds_here(session: Session, files: Sequence[Location], home: Home | None) -> float:
    """Probe them in this process. Each channel counts."""
    session.in_process, seconds = True, 0.0
    session.probe(files, home)
    for each in files:
        with suppress(Exception):  # the job itself reports a file that cannot be read
            seconds += session.audio(each).seconds * session.audio(each).n_channels
    return seconds


def _size(paths: Iterable[Path]) -> int:
    return sum(map(size_in, stamps(paths).values()))
