"""`enhance`: write a cleaner copy of each recording."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from dsense.audio import files
from dsense.audio.blocks import join
from dsense.audio.corpus import Corpus, Recording, read_corpus
from dsense.audio.files import AUDIO_SUFFIXES, LOSSLESS_SUFFIXES, AudioFile, Encoding
from dsense.audio.resampling import restore_rate
from dsense.batch.cluster import Cluster, ClusterOptions
from dsense.batch.extract import Extraction, fill_store
from dsense.batch.probing import Probed
from dsense.batch.signals import Setup, Signals, Source, sources_of
from dsense.errors import DsenseError, Failure
from dsense.model import Model
from dsense.outcome import Outcome, counted, tally
from dsense.outputs import Draft, OutputFolder, draft_path
from dsense.pipeline import DEFAULT_PIPELINE, Pipeline
from dsense.storage import digest
from dsense.store.cells import StoredRow
from dsense.store.layout import NOISY_WAVEFORM

Rows = Sequence[tuple[Source, StoredRow | None]]


@dataclass(frozen=True)
class Destination:
    """Each recording's file in `folder`, by id, and the recordings that can have none."""

    folder: OutputFolder
    names: Mapping[str, str]
    failures: Sequence[Failure]


@dataclass(frozen=True)
class _Task:
    id: str
    audio: AudioFile
    rows: Rows
    name: str
    key: str


def enhance(
    input: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    model: str | os.PathLike[str] | None = None,
    enhancer: str | None = None,
    store: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    **where: Unpack[ClusterOptions],
) -> Outcome:
    """Enhance with a model, by default the bundled one, or with one enhancer alone.

    Outputs keep their inputs' rate, channels, length and, if lossless, format. `store` also keeps
    the masks. `overwrite` allows replacing files in `out` that dsense did not write, never inputs.
    """
    if model is not None and enhancer is not None:
        raise DsenseError("Give a model or an enhancer, not both.")
    if enhancer is None:
        trained = Model.load(model)
        setup = Setup(trained.pipeline, trained)
    else:
        setup = Setup(Pipeline.load(DEFAULT_PIPELINE).with_only(enhancer))
    source, target = Path(input), Path(out)
    to_file = _is_audio_name(source) and _is_audio_name(target)
    folder = OutputFolder(target.parent if to_file else target, overwrite=overwrite)
    corpus = read_corpus(source, skip=folder.written_within(source))
    destination = plan_outputs(corpus, folder, target.name if to_file else None)
    with Cluster(**where) as cluster:
        if store is None:
            return write_outputs(cluster, corpus, destination, setup)
        extraction = fill_store(
            cluster, corpus, Path(store), setup, keep_waveforms=enhancer is not None, only_add=True
        )
        return write_outputs(cluster, corpus, destination, extraction.setup, extraction)


def plan_outputs(corpus: Corpus, folder: OutputFolder, only_name: str | None = None) -> Destination:
    """Name the outputs, and refuse any that would destroy something."""
    names, failures = {}, list(corpus.rejected)
    for recording in corpus.recordings:
        name = _output_name(recording)
        if only_name and Path(only_name).suffix.lower() != Path(name).suffix.lower():
            raise DsenseError(
                f"{only_name}: the output keeps a lossless input's format, and is otherwise FLAC. "
                f"End its name in {Path(name).suffix}."
            )
        if _stays_inside(recording.id):
            names[recording.id] = only_name or name
        else:
            cause = f"{corpus.source}: this id cannot name a file inside {folder.root}. Change it."
            failures.append(Failure(recording.id, cause))
    _refuse_collisions(names, folder, ignore_case=False)
    folder.check(names.values(), corpus.files())
    return Destination(folder, names, failures)


def write_outputs(
    cluster: Cluster,
    corpus: Corpus,
    destination: Destination,
    setup: Setup,
    extraction: Extraction | None = None,
) -> Outcome:
    folder, names, failures = destination.folder, destination.names, list(destination.failures)
    recordings = [each for each in corpus.recordings if each.id in names]
    recipe = setup.model.recipe() if setup.model else setup.pipeline.recipes()
    stored: Mapping[str, Rows] = extraction.rows if extraction else {}
    tasks, notes, reused = [], [], 0
    with folder.writing():
        _refuse_collisions(names, folder, ignore_case=folder.ignores_case())
        probed = Probed(cluster, (each.noisy for each in recordings), folder.probe_cache)
        for recording in recordings:
            id = recording.id
            try:
                audio = probed[recording.noisy]
            except Exception as error:
                failures.append(Failure.of(id, error))
                continue
            if not audio.n_samples:
                notes.append(f"{audio.path}: empty; it holds no samples, and nor does its output.")
            key = digest(recipe, audio.digest, vars(audio.encoding))
            if folder.is_current(names[id], key):
                reused += 1
                continue
            rows = stored.get(id) or [(source, None) for source in sources_of(id, audio)]
            tasks.append(_Task(id, audio, rows, names[id], key))

        clipped = {}
        for task, result in cluster.map_items(
            "Writing audio",
            _write_draft,
            tasks,
            setup,
            folder.root,
            seconds=lambda task: task.audio.seconds,
        ):
            try:
                if isinstance(result, Exception):
                    raise result
                folder.publish(task.name, result[0])
                clipped[task.id] = result[1]
            except Exception as error:
                failures.append(Failure.of(task.id, error))

    done = len(clipped)
    if stale := [
        each.id for each in failures if each.id in names and (folder.root / names[each.id]).exists()
    ]:
        notes.append(
            f"{counted(len(stale), 'failed item')} kept an older output, such as {min(stale)}."
        )
    clipped = {id: count for id, count in sorted(clipped.items()) if count}
    if clipped:
        notes.append(
            f"{counted(sum(clipped.values()), 'sample')} in {counted(len(clipped), 'file')} "
            f"clipped at full scale, most in {max(clipped, key=clipped.__getitem__)}."
        )
    outcome = Outcome(
        message=f"{tally('Enhanced', done, 'file', reused)} into {folder.root}.",
        output=folder.root,
        done=done,
        reused=reused,
        failures=sorted(failures),
        notes=notes,
        facts={"clipped_samples": clipped},
    )
    if extraction is None:
        return outcome
    failures = sorted({*failures, *extraction.outcome.failures})
    return replace(outcome, failures=failures, notes=[*extraction.outcome.notes, *notes])


def _is_audio_name(path: Path) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES and not path.is_dir()


def _output_name(recording: Recording) -> str:
    suffix = recording.noisy.suffix
    if suffix.lower() in AUDIO_SUFFIXES - LOSSLESS_SUFFIXES:
        suffix = ".flac"
    return recording.id if recording.id.endswith(suffix) else recording.id + suffix


def _stays_inside(id: str) -> bool:
    readings = (PurePosixPath(id), PureWindowsPath(id)) if os.name == "nt" else (PurePosixPath(id),)
    return "\0" not in id and all(
        path.as_posix() == id
        and not path.anchor
        and not any(part.startswith("..") for part in path.parts)
        for path in readings
    )


def _refuse_collisions(
    names: Mapping[str, str], folder: OutputFolder, *, ignore_case: bool
) -> None:
    owners: dict[str, str] = {}
    for id, name in names.items():
        if (owner := owners.setdefault(name.casefold() if ignore_case else name, id)) != id:
            raise DsenseError(
                f"{folder.root / name}: both {owner} and {id} would be written here. Rename one."
            )


def _write_draft(task: _Task, setup: Setup, root: Path) -> tuple[Draft, int]:
    """Also counts the samples clipped."""
    own, path = task.audio.encoding, draft_path(root)
    encoding = own.lossless()
    if task.name.lower().endswith(".flac") and encoding.format != "FLAC":
        encoding = Encoding(own.rate_hz, own.channels, "FLAC", "PCM_24")
    clipped = files.write(path, encoding, join(_enhanced_blocks(task, setup), own.rate_hz))
    return Draft.of(path, task.key), clipped


def _enhanced_blocks(task: _Task, setup: Setup) -> Iterator[NDArray]:
    """(sample, channel) blocks at the file's own rate."""
    own_hz, stft = task.audio.encoding.rate_hz, setup.pipeline.stft
    for _, rows in itertools.groupby(task.rows, lambda row: row[0].noisy.index):
        channels = []
        for source, stored in rows:
            signals = Signals(setup, source, stored)
            output = signals.output()
            if own_hz != stft.sample_rate_hz:
                original = source.noisy.read(source.channel, own_hz)
                output = restore_rate(output, signals[NOISY_WAVEFORM], stft, original, own_hz)
            channels.append(output)
        yield np.stack(channels, axis=1)
