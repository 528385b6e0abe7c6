"""Reading a job's INPUT, and the files of the members that are folders."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from dsense.audio.locations import Location
from dsense.corpus.base import Corpus, CorpusSource, Recording
from dsense.corpus.folders import AudioFolder, left_out
from dsense.corpus.inputs import list_corpus
from dsense.corpus.listing import Listing
from dsense.dsp.alignment import Correction
from dsense.enhancers.folder import Folder, MemberFile, calibration_of, require_counterpart
from dsense.errors import AudioError, DsenseError, Failure
from dsense.fs.content import digest
from dsense.fs.identity import resolver
from dsense.fs.paths import is_within
from dsense.jobs.session import Home, Session
from dsense.outcome import counted
from dsense.pipeline import Pipeline

_CALIBRATION_FILES = 12


def list_input(
    source: Path,
    pipeline: Pipeline,
    allow_commands: bool,
    out: Path | None = None,
    *,
    where: str | None = None,
    is_whole: bool = False,
    lists_records: bool = True,
) -> Listing:
    """List INPUT, without any member's folder or output folder that lies within it.

    The files that are left out, and all the members' files, count among the corpus's files. The
    options are as for `list_corpus`. Members' files are matched to a whole corpus.
    """
    folders = _member_folders(pipeline, source.absolute()).values()
    within = (x for x in folders if is_within(x.root, source) and x.root.name != "noisy")
    made = {path.resolve() for each in within for path in each.files.values()}
    skip = (lambda path: path.resolve() in made) if made else None
    given = CorpusSource(source.absolute(), "noisy", skip, allow_commands, is_enhanced=bool(out))
    is_whole = is_whole or bool(folders)
    listing = list_corpus(given, where, is_whole=is_whole, lists_records=lists_records)

    def with_members(corpus: Corpus) -> Corpus:
        others = [path for each in folders for path in each.files.values()]
        notes = [*corpus.notes, *(failure.cause for each in folders for failure in each.rejected)]
        notes += left_out(source, [x.name for x in made], "file", "They are a member's outputs.")
        return replace(corpus, other_files=corpus.other_files + others, notes=notes)

    listing = listing.changed(with_members) if folders else listing
    if not (out and is_within(out, source)):
        return listing
    has_recordings = any(each.read().recordings for each in listing.partitions)
    listing = listing.changed(partial(_outside, source, out))
    if has_recordings and not any(each.read().recordings for each in listing.partitions):
        raise DsenseError(f"{out}: holds all the input. Choose another output folder.")
    return listing


def read_input(
    source: Path, pipeline: Pipeline, allow_commands: bool, *, where: str | None = None
) -> Corpus:
    """As `list_input`, all in memory."""
    return list_input(source, pipeline, allow_commands, where=where, is_whole=True).whole()


def has_folder_members(pipeline: Pipeline) -> bool:
    return any(isinstance(each, Folder) for each in pipeline.enhancers.values())


def member_files(
    session: Session, corpus: Corpus, pipeline: Pipeline, home: Home
) -> defaultdict[str, dict[str, MemberFile]]:
    """By recording and then by member, the outputs made elsewhere. Probe the corpus first."""
    files = defaultdict[str, dict[str, MemberFile]](dict)
    for name, folder in _member_folders(pipeline, corpus.source).items():
        made = []
        for recording in corpus.recordings:
            with suppress(AudioError):  # reported later, for that member alone
                made.append(Location(folder.counterpart(recording.id)))
        session.probe(made, home)
        for id, file in _matched(session, folder, corpus.recordings).items():
            files[id][name] = file
    return files


def rounded(corrections: Iterable[tuple[str, Correction]]) -> list[tuple[str, Correction]]:
    """So that few are distinct, and counting them takes little memory."""
    return [(name, replace(x, gain=float(f"{x.gain:.3g}"))) for name, x in corrections]


def correction_notes(corrections: Iterable[tuple[str, Correction]]) -> list[str]:
    """A line for each outside member whose output needed correcting."""
    by_member, notes = defaultdict(list), []
    for name, correction in corrections:
        if correction != Correction():
            by_member[name].append(correction)
    for name, made in sorted(by_member.items()):
        delay_ms = 1_000 * statistics.median_low(each.delay_seconds for each in made)
        gain = statistics.median_low(each.gain for each in made)
        faults = [
            f"a delay of {delay_ms:.1f} ms" if delay_ms else "",
            "inverted polarity" if gain < 0 else "",
            f"a gain of {20 * math.log10(abs(gain)):+.0f} dB" if abs(gain) != 1 else "",
        ]
        typical = ", ".join(filter(None, faults)) or "various faults"
        notes.append(f"Corrected {name} in {counted(len(made), 'block')}, typically for {typical}.")
    return notes


def _outside(source: Path, out: Path, corpus: Corpus) -> Corpus:
    resolved, start = resolver(), f"{out.resolve()}".rstrip("/") + "/"
    paths = {each.id: each.noisy.path for each in corpus.recordings if not each.clean}
    inside = {id: path for id, path in paths.items() if resolved(path).startswith(start)}
    why = "They are inside the output folder. To enhance them, choose another one."
    return replace(
        corpus,
        recordings=[each for each in corpus.recordings if each.id not in inside],
        other_files=[*corpus.other_files, *inside.values()],
        notes=[*corpus.notes, *left_out(source, inside, "recording", why)],
    )


def _member_folders(pipeline: Pipeline, source: Path) -> dict[str, AudioFolder]:
    members = pipeline.enhancers.items()
    roots = {name: each.root(source) for name, each in members if isinstance(each, Folder)}
    for name, root in roots.items():
        if not root.is_dir():
            raise DsenseError(f"{root}: no such folder for the member {name}. Correct the path.")
    return {name: AudioFolder(root) for name, root in roots.items()}


def _matched(
    session: Session, folder: AudioFolder, recordings: Sequence[Recording]
) -> dict[str, MemberFile]:
    found, pairs = {}, []
    # An order that mixes the corpus, and changes little as it grows.
    for recording in sorted(recordings, key=lambda each: digest(each.id)):
        try:
            noisy = session.audio(recording.noisy)
            made = session.audio(Location(folder.counterpart(recording.id)))
            require_counterpart(made, noisy)
        except Exception as error:
            found[recording.id] = MemberFile(None, Failure.of(recording.id, error).cause)
        else:
            found[recording.id] = MemberFile(made)
            pairs += [(noisy, made)] if noisy.peak else []
    calibration = calibration_of(pairs[:_CALIBRATION_FILES])
    return {id: replace(file, calibration=calibration) for id, file in found.items()}
