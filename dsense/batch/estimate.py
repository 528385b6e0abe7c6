"""`--dry-run`: sizing a job by really doing it on a small sample, in a scratch folder."""

import math
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dsense.audio.files import AudioFile
from dsense.audio.locations import Location, Span
from dsense.batch.cluster import Cluster
from dsense.batch.probing import Probed
from dsense.errors import DsenseError, Failure
from dsense.manifests.corpus import Corpus, Recording
from dsense.outcome import Outcome, counted

_SAMPLE_SIZE, _LONGEST_SECONDS = 16, 20.0
_TURNS = 3  # the first on each worker pays for loading and compiling


def estimate(
    cluster: Cluster, corpus: Corpus, near: Path, work: Callable[[Corpus, Path], Outcome]
) -> Outcome:
    """`work` does the job on a corpus, into a folder. That is made `near` where the real one would
    be, so that the workers can see it."""
    recordings = corpus.recordings
    sizes = {each.id: _size(each.noisy) for each in recordings}
    kinds = defaultdict[tuple[str, str], list[Recording]](list)
    for each in recordings:
        kinds[sizes[each.id][0], each.noisy.path.suffix.lower()].append(each)
    drawn = {kind: _spread(group, sizes, len(kinds)) for kind, group in kinds.items()}
    probed = Probed(cluster, (each.noisy for group in drawn.values() for each in group))

    totals, failures, count = np.zeros(3), list(corpus.rejected), 0
    base = next(each for each in (near.absolute(), *near.absolute().parents) if each.is_dir())
    for kind, group in drawn.items():
        usable = {}
        for each in group:
            try:
                probed[each.noisy].require_samples()
                usable[each.id] = each, probed[each.noisy]
            except DsenseError as error:
                failures.append(Failure.of(each.id, error))
        if not usable:
            continue
        # Each was drawn in proportion to its size, so their ratios count alike.
        per_size = sum(audio.seconds / sizes[id][1] for id, (_, audio) in usable.items()) / len(
            usable
        )
        seconds = per_size * sum(sizes[each.id][1] for each in kinds[kind])
        sample = Corpus(corpus.source, [_shortened(*pair) for pair in usable.values()])
        busy_seconds, n_bytes, outcome = _trial(cluster, sample, base, work)
        scale = seconds / sum(min(audio.seconds, _LONGEST_SECONDS) for _, audio in usable.values())
        totals += seconds, scale * busy_seconds, scale * n_bytes
        failures += outcome.failures
        count += len(usable)
    if not count:
        raise DsenseError(f"No recording of the sample could be read. {failures[-1].cause}")
    facts = {
        "recordings": len(recordings),
        "sampled": count,
        "audio_hours": float(totals[0] / 3600),
        "core_hours": float(totals[1] / 3600),
        "disk_gb": float(totals[2] / 1e9),
    }
    hours, core_hours, disk = map(_two_figures, list(facts.values())[2:])
    return Outcome(
        message=f"{counted(len(recordings), 'recording')} would be about {hours} hours of audio, "
        f"{core_hours} core-hours and {disk} GB of disk.",
        failures=sorted(set(failures)),
        notes=[f"That is for all of them, from a sample of {count}. Nothing was written."],
        facts=facts,
    )


def _size(location: Location) -> tuple[str, float]:
    """The best guide to its duration that needs no decoding, and that guide's unit."""
    if location.span and location.span.seconds and location.span.start_seconds is not None:
        return "seconds", location.span.seconds
    if location.feeds or (location.span and location.span.start_seconds):
        return "recordings", 1
    return "bytes", location.path.stat().st_size if os.path.isfile(location.path) else 0  # noqa: PTH113


def _spread(
    group: Sequence[Recording], sizes: dict[str, tuple[str, float]], n_kinds: int
) -> list[Recording]:
    """At even steps through their total size."""
    count = max(_SAMPLE_SIZE // n_kinds, 2)
    step, passed, chosen = sum(sizes[each.id][1] for each in group) / count, 0.5, []
    for each in group:
        before, passed = passed, passed + sizes[each.id][1] / (step or 1)
        if int(passed) > int(before):
            chosen.append(each)
    return chosen or list(group[:1])


def _shortened(recording: Recording, audio: AudioFile) -> Recording:
    def start_of(location: Location) -> Location:
        span = location.span or Span()
        return replace(
            location, span=Span(span.start_seconds or 0, _LONGEST_SECONDS, span.channels)
        )

    if audio.seconds <= _LONGEST_SECONDS:
        return recording
    clean = recording.clean and start_of(recording.clean)
    return replace(recording, noisy=start_of(recording.noisy), clean=clean)


def _trial(
    cluster: Cluster, sample: Corpus, base: Path, work: Callable[[Corpus, Path], Outcome]
) -> tuple[float, int, Outcome]:
    """The workers' seconds, and the bytes written."""
    fewest = math.inf
    for _ in range(_TURNS):
        with tempfile.TemporaryDirectory(prefix=".dsense-", dir=base) as scratch:
            before = cluster.busy_seconds
            outcome = work(sample, Path(scratch))
            fewest = min(fewest, cluster.busy_seconds - before)
            files = (each for each in Path(scratch).rglob("*") if each.is_file())
            n_bytes = sum(each.stat().st_size for each in files)
    return fewest, n_bytes, outcome


def _two_figures(value: float) -> str:
    return np.format_float_positional(value, 2, fractional=False, trim="-")
