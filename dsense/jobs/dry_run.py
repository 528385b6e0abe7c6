"""`--dry-run`: sizing a job by really doing it on a small sample, in a scratch folder."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from dsense.audio.files import AudioFile
from dsense.audio.locations import Location, Span
from dsense.corpus.base import Corpus, Recording
from dsense.corpus.listing import Listing
from dsense.errors import DsenseError, Failure
from dsense.fs.paths import files_below, is_remote, scratch_folder, size_in, stamps
from dsense.jobs.session import Session
from dsense.outcome import Outcome, counted

_SAMPLE_SIZE, _LONGEST_SECONDS = 16, 20.0
_TURNS = 2  # the first on each worker pays for loading and compiling
_Kind = tuple[str, str]  # the unit of a `_size`, and a suffix


def estimate(
    session: Session, corpus: Corpus | Listing, near: Path, work: Callable[[Corpus, Path], Outcome]
) -> Outcome:
    """`work` does the job on a corpus, into a folder. That is made `near` where the real one would
    be, so that the workers can see it."""
    listing, rejected, missing, n_recordings = Listing.of(corpus), [], list[Failure](), 0
    sizes = defaultdict[_Kind, dict[int, float]](dict)
    for number, partition in enumerate(listing.partitions):
        rejected += (own := partition.read()).rejected
        n_recordings += len(own.recordings)
        for kind, group in _by_kind(own).items():
            sizes[kind][number] = sum(size for _, size in group)
            missing += (
                Failure(each.id, f"{each.noisy.path}: missing or empty. Correct the path.")
                for each, size in group
                if not size
            )
    drawn = list(_drawn(listing, sizes))
    session.probe(each.noisy for each, _ in drawn)

    totals, failures, count = np.zeros(3), list[Failure](rejected), 0
    places = (near.absolute(), *near.absolute().parents)
    base = next(each for each in places if is_remote(each) or each.is_dir())
    for recording, weight in drawn:
        try:
            audio = session.audio(recording.noisy)
        except DsenseError as error:
            failures.append(Failure.of(recording.id, error))
            continue
        sample = Corpus(listing.source, [_shortened(recording, audio)])
        busy_seconds, n_bytes, outcome = _trial(session, sample, base, work)
        tried = np.array([seconds := min(audio.seconds, _LONGEST_SECONDS), busy_seconds, n_bytes])
        totals += tried * (audio.seconds / seconds) * weight
        failures += outcome.failures
        count += 1
    failures += missing
    if not count:
        raise DsenseError(f"No recording of the sample could be read. {failures[-1].cause}")
    facts = {
        "recordings": n_recordings,
        "sampled": count,
        "audio_hours": float(totals[0] / 3600),
        "core_hours": float(totals[1] / 3600),
        "disk_gb": float(totals[2] / 1e9),
    }
    hours, core_hours, disk = map(_two_figures, list(facts.values())[2:])
    return Outcome(
        message=f"{counted(n_recordings, 'recording')} would be about {hours} hours of audio, "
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


def _by_kind(corpus: Corpus) -> dict[_Kind, list[tuple[Recording, float]]]:
    """Its recordings, each with its `_size`."""
    found, kinds = stamps(each.noisy.path for each in corpus.recordings), defaultdict(list)
    for each in corpus.recordings:
        unit, size = _size(each.noisy, size_in(found.get(each.noisy.path, "")))
        kinds[unit, each.noisy.suffix.lower()].append((each, size))
    return kinds


def _drawn(
    listing: Listing, sizes: Mapping[_Kind, Mapping[int, float]]
) -> Iterator[tuple[Recording, float]]:
    """The recordings on which even steps through each kind's total size fall, each with how many
    like it that it stands for. `sizes` has the totals by partition."""
    count = max(_SAMPLE_SIZE // len(sizes), 2)
    for kind, by_number in sizes.items():
        step, start = sum(by_number.values()) / count, 0.0
        places = (np.arange(count) + 0.5) * step
        for number, total in by_number.items():
            if len(own := places[(start < places) & (places <= start + total)]):
                group = _by_kind(listing.partitions[number].read())[kind]
                ends = start + np.cumsum([size for _, size in group])
                for at, times in Counter(np.searchsorted(ends[:-1], own)).items():
                    yield group[at][0], times * step / group[at][1]
            start += total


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
