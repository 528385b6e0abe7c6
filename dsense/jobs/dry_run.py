"""`--dry-run`: sizing a job by really doing it on a small sample, in a scratch folder."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from dsense.audio.files import AudioFile
from dsense.audio.locations import Location, Span
from dsense.corpus.base import Corpus, Recording
from dsense.errors import DsenseError, Failure
from dsense.fs.paths import files_below, is_remote, scratch_folder, size_in, stamps
from dsense.jobs.session import Session
from dsense.outcome import Outcome, counted

_SAMPLE_SIZE, _LONGEST_SECONDS = 16, 20.0
_TURNS = 2  # the first on each worker pays for loading and compiling


def estimate(
    session: Session, corpus: Corpus, near: Path, work: Callable[[Corpus, Path], Outcome]
) -> Outcome:
    """`work` does the job on a corpus, into a folder. That is made `near` where the real one would
    be, so that the workers can see it."""
    recordings = corpus.recordings
    found = stamps(each.noisy.path for each in recordings)
    sizes = {x.id: _size(x.noisy, size_in(found.get(x.noisy.path, ""))) for x in recordings}
    kinds = defaultdict[tuple[str, str], list[Recording]](list)
    for each in recordings:
        kinds[sizes[each.id][0], each.noisy.suffix.lower()].append(each)
    by_id, each_kind = {each.id: each for each in recordings}, max(_SAMPLE_SIZE // len(kinds), 2)
    drawn = {
        kind: _spread({each.id: sizes[each.id][1] for each in group}, each_kind)
        for kind, group in kinds.items()
    }
    session.probe(by_id[id].noisy for group in drawn.values() for id in group)

    totals, failures, count = np.zeros(3), list(corpus.rejected), 0
    places = (near.absolute(), *near.absolute().parents)
    base = next(each for each in places if is_remote(each) or each.is_dir())
    for kind, group in drawn.items():
        step = sum(sizes[each.id][1] for each in kinds[kind]) / max(sum(group.values()), 1)
        for id, times in group.items():
            try:
                audio = session.audio(by_id[id].noisy)
            except DsenseError as error:
                failures.append(Failure.of(id, error))
                continue
            sample = Corpus(corpus.source, [_shortened(by_id[id], audio)])
            busy_seconds, n_bytes, outcome = _trial(session, sample, base, work)
            tried = np.array(
                [seconds := min(audio.seconds, _LONGEST_SECONDS), busy_seconds, n_bytes]
            )
            # It stands for so many steps of the total size.
            totals += tried * (audio.seconds / seconds) * (times * step / sizes[id][1])
            failures += outcome.failures
            count += 1
    failures += [
        Failure(each.id, f"{each.noisy.path}: missing or empty. Correct the path.")
        for each in recordings
        if not sizes[each.id][1]
    ]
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


def _size(location: Location, n_bytes: int) -> tuple[str, float]:
    """The best guide to its duration that needs no decoding, and that guide's unit."""
    if location.span and location.span.seconds and location.span.start_seconds is not None:
        return "seconds", location.span.seconds
    if location.pipes or location.inside or (location.span and location.span.start_seconds):
        return "recordings", 1
    return "bytes", n_bytes


def _spread(sizes: Mapping[str, float], count: int) -> dict[str, int]:
    """How many of `count` even steps through the total size fall on each id, if any do."""
    ends = np.cumsum(list(sizes.values()))
    places = np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count)
    ids = list(sizes)
    return Counter(ids[place] for place in places) if ends[-1] else {}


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
    session: Session, sample: Corpus, base: Path, work: Callable[[Corpus, Path], Outcome]
) -> tuple[float, int, Outcome]:
    """The workers' seconds, and the bytes written."""
    fewest = math.inf
    for _ in range(_TURNS):
        with scratch_folder(base, ".dsense-") as scratch:
            before = session.busy_seconds
            outcome = work(sample, scratch)
            fewest = min(fewest, session.busy_seconds - before)
            # Not the bookkeeping, most of which a larger job shares.
            files = files_below(scratch).items()
            n_bytes = sum(size_in(stamp) for name, stamp in files if ".json" not in name)
    return fewest, n_bytes, outcome


def _two_figures(value: float) -> str:
    return np.format_float_positional(value, 2, fractional=False, trim="-")
