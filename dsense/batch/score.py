"""`score`: compare folders of audio with clean speech, recording by recording on the workers."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import Block, blocks_of, join
from dsense.audio.files import AudioFile
from dsense.audio.folders import AudioFolder
from dsense.audio.locations import Location
from dsense.audio.resampling import fitted
from dsense.batch.cluster import Cluster, ClusterOptions
from dsense.batch.probing import Probed
from dsense.errors import AudioError, DsenseError, Failure
from dsense.manifests.corpus import Corpus
from dsense.manifests.inputs import read_corpus
from dsense.outcome import Outcome, counted
from dsense.outputs import OutputFolder
from dsense.places import as_path
from dsense.report.files import REPORT_FILES, write_reports
from dsense.scores import perceptual
from dsense.scores.distortion import METRICS, Distortion, SilentReferenceError
from dsense.scores.summary import NOISY, Score, summarise

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class _Task:
    id: str
    reference: AudioFile
    estimates: Mapping[str, AudioFile]


def score(
    enhanced: PathLike | Sequence[PathLike],
    *,
    reference: PathLike | None = None,
    out: PathLike | None = None,
    metrics: Sequence[str] = (),
    overwrite: bool = False,
    allow_commands: bool = False,
    **where: Unpack[ClusterOptions],
) -> Outcome:
    """Score each folder of `enhanced` as a system, by SDR, SI-SDR and any other `metrics`.

    `reference` is clean audio, or paired data, whose noisy side is then scored too. `out` gets
    scores.csv, summary.json and report.html.
    """
    if reference is None:
        raise DsenseError("SDR and SI-SDR need the clean speech. Give it with --reference.")
    others = perceptual.checked([metrics] if isinstance(metrics, str) else metrics, METRICS)
    corpus = read_corpus(as_path(reference), side="clean", allow_commands=allow_commands)
    given = [enhanced] if isinstance(enhanced, str | os.PathLike) else enhanced
    systems = _systems([as_path(path) for path in given], corpus)
    folder = None if out is None else OutputFolder(as_path(out), overwrite=overwrite)
    if folder:
        folder.check(REPORT_FILES, corpus.files())

    has_input = any(each.clean and each.clean != each.noisy for each in corpus.recordings)
    names = list(dict.fromkeys([*([NOISY] if has_input else []), *systems]))
    with Cluster(**where) as cluster:
        tasks, scores = _pair_up(cluster, corpus, systems)
        for task, result in cluster.map_items("Scoring", _score_files, tasks, others):
            scores += (
                unscored(task.id, task.estimates, result)
                if isinstance(result, Exception)
                else result
            )
    outcome = scored_outcome(scores, names, [*corpus.rejected, *corpus.unpaired], folder)
    if folder:
        write_reports(folder, outcome, scores, corpus)
    return outcome


def scored_outcome(
    scores: Sequence[Score],
    systems: Sequence[str],
    failures: Iterable[Failure],
    folder: OutputFolder | None,
) -> Outcome:
    summary = summarise(scores, systems)
    count = int(max((line["files"] for line in summary.values()), default=0))
    missing = {Failure(each.id, each.missing) for each in scores if not each.metrics}
    gaps = Counter(why for _, why in {(x.id, x.missing) for x in scores if x.metrics and x.missing})
    return Outcome(
        message=f"Scored {counted(count, 'recording')}."
        + (f" The report is {folder.root / REPORT_FILES[-1]}" if folder else ""),
        output=folder.root if folder else None,
        done=count,
        failures=sorted({*failures, *missing}),
        notes=[
            f"{counted(count, 'recording')} left out of a mean: {why}"
            for why, count in sorted(gaps.items())
        ],
        systems=summary,
    )


def unscored(id: str, systems: Iterable[str], error: Exception) -> list[Score]:
    return [Score(system, id, missing=Failure.of(id, error).cause) for system in systems]


def measure(
    id: str,
    systems: Sequence[str],
    reference: AudioFile,
    pieces: Iterable[NDArray],
    rate_hz: int,
    others: Sequence[str] = (),
) -> list[Score]:
    """Score consecutive (sample, channel, 1 + system) pieces, whose first signal is the reference.

    A recording's score is the mean over its channels that have a reference.
    """
    channels = [Distortion(len(systems)) for _ in range(reference.encoding.channels)]
    heard = {name: perceptual.Perceptual(name, rate_hz, len(systems)) for name in others}
    for piece in pieces:
        for sums, signals in zip(channels, piece.transpose(1, 2, 0), strict=True):
            sums.add(signals[0], signals[1:])
            for each in heard.values():
                each.add(signals[0], signals[1:])
    measured = []
    for sums in channels:
        try:
            measured.append([sums.sdr(), sums.si_sdr()])
        except SilentReferenceError:
            continue
    if not measured:
        raise AudioError(f"{reference}: silent, so nothing can be scored against it.")
    columns = dict(zip(METRICS, np.mean(measured, axis=0), strict=True))
    columns |= {name: means for name, x in heard.items() if (means := x.means()) is not None}
    missing = " ".join(each.why_missing for name, each in heard.items() if name not in columns)
    return [
        Score(system, id, {name: float(each[at]) for name, each in columns.items()}, missing)
        for at, system in enumerate(systems)
    ]


def _systems(paths: Sequence[Path], corpus: Corpus) -> dict[str, AudioFolder]:
    """Each is named by its folder or, where that is ambiguous, by its whole path."""
    if not paths:
        raise DsenseError("Give at least one folder to score.")
    paths = list(dict.fromkeys(paths))
    names = [path.resolve().name for path in paths]
    inputs = {each.noisy.path.resolve() for each in corpus.recordings if each.noisy != each.clean}
    systems = {}
    for name, path in zip(names, paths, strict=True):
        if not path.exists():
            raise DsenseError(f"{path}: no such file or folder. Correct the path.")
        folder = AudioFolder(path.absolute())
        if not folder.files:
            raise DsenseError(f"{path}: no audio found in it or below it.")
        if inputs and inputs <= {file.resolve() for file in folder.files.values()}:
            continue  # the input is scored anyway
        is_clear = names.count(name) == 1 and not (inputs and name == NOISY)
        systems[name if is_clear else str(path.absolute())] = folder
    return systems


def _pair_up(
    cluster: Cluster, corpus: Corpus, systems: Mapping[str, AudioFolder]
) -> tuple[list[_Task], list[Score]]:
    listed, missing = [], []
    for recording in corpus.recordings:
        if recording.clean is None:
            continue
        places = {} if recording.noisy == recording.clean else {NOISY: recording.noisy}
        for name, folder in systems.items():
            try:
                one_to_one = folder.root.is_file() and len(corpus.recordings) == 1
                places[name] = Location(
                    folder.root if one_to_one else folder.counterpart(recording.id)
                )
            except AudioError as error:
                missing += unscored(recording.id, [name], error)
        listed.append((recording.id, recording.clean, places))
    probed = Probed(cluster, (x for _, clean, places in listed for x in (clean, *places.values())))
    tasks = []
    for id, clean, places in listed:
        usable = {}
        for name, place in places.items():
            try:
                probed[clean].require_samples()
                probed[place].require_match(probed[clean])
                usable[name] = probed[place]
            except Exception as error:
                missing += unscored(id, [name], error)
        tasks += [_Task(id, probed[clean], usable)] if usable else []
    return tasks, missing


def _score_files(task: _Task, others: Sequence[str]) -> list[Score]:
    """At the reference's rate."""
    rate_hz, channels = task.reference.encoding.rate_hz, range(task.reference.encoding.channels)

    def signals(block: Block) -> NDArray:
        """(sample, channel, 1 + system)."""
        length = block.count_samples(rate_hz)
        blocks = (block, *(Block(each, block.index) for each in task.estimates.values()))
        return np.array([[fitted(x.read(c, rate_hz), length) for c in channels] for x in blocks]).T

    pieces = join(map(signals, blocks_of(task.reference)), rate_hz)
    return measure(task.id, list(task.estimates), task.reference, pieces, rate_hz, others)
