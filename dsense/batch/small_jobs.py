"""Sparing a small job the wait for workers, and a tiny one the wait for a compiler."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from dsense.audio.locations import Location
from dsense.batch.cluster import Cluster
from dsense.batch.probing import Probed
from dsense.batch.signals import Setup
from dsense.compiling import uncompiled
from dsense.enhancers.outside import Outside
from dsense.manifests.corpus import Corpus
from dsense.places import size_in, stamps

_MOST_RECORDINGS, _MOST_BYTES = 32, 50e6
# Of audio, counting each channel.
_MOST_SECONDS, _MOST_SECONDS_UNCOMPILED = 120, 30
# The common formats that libsndfile reads. FFmpeg's many decoders stay where a crash costs little.
_PLAIN_SUFFIXES = {".wav", ".flac", ".aif", ".aiff", ".ogg", ".opus", ".mp3"}


@contextmanager
def in_process_if_small(
    cluster: Cluster, corpus: Corpus, setup: Setup, probe_cache: Path
) -> Iterator[None]:
    """Never where the user said where to run, nor for a job with a member that is not ours."""
    inputs = [each.noisy for each in corpus.recordings]
    has_outsider = any(isinstance(each, Outside) for each in setup.pipeline.enhancers.values())
    if cluster.is_chosen or has_outsider or not _are_few_and_plain(corpus):
        yield
        return
    cluster.in_process = True
    probed, seconds = Probed(cluster, inputs, probe_cache), 0.0
    for each in inputs:
        with suppress(Exception):  # the job itself reports a file that cannot be read
            seconds += probed[each].seconds * probed[each].encoding.channels
    cluster.in_process = seconds <= _MOST_SECONDS
    try:
        with uncompiled() if seconds <= _MOST_SECONDS_UNCOMPILED else nullcontext():
            yield
    finally:
        cluster.in_process = False


def _are_few_and_plain(corpus: Corpus) -> bool:
    if len(corpus.recordings) > _MOST_RECORDINGS:
        return False
    sides = [side for each in corpus.recordings for side in (each.noisy, each.clean) if side]
    if not all(map(_is_plain, sides)):
        return False
    return sum(map(size_in, stamps(each.path for each in sides).values())) <= _MOST_BYTES


def _is_plain(location: Location) -> bool:
    return not location.feeds and location.path.suffix.lower() in _PLAIN_SUFFIXES
