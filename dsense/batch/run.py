"""`run`: extract, train, enhance, score and report."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from dsense import model
from dsense.audio.blocks import Block, join
from dsense.audio.corpus import read_corpus
from dsense.audio.files import AudioFile, probe
from dsense.batch.cluster import Cluster, ClusterOptions
from dsense.batch.destination import plan_outputs
from dsense.batch.enhance import write_outputs
from dsense.batch.extract import Extraction, fill_store
from dsense.batch.score import measure, scored_outcome, unscored
from dsense.batch.signals import Setup, Signals
from dsense.batch.sources import member_files
from dsense.batch.train import check_trainable, fit_model
from dsense.enhancers.runner import Source
from dsense.errors import DsenseError
from dsense.masks import speech_dominates
from dsense.outcome import Outcome, counted
from dsense.outputs import OutputFolder
from dsense.pipeline import Pipeline
from dsense.report.files import REPORT_FILES, write_reports
from dsense.scores.summary import NOISY, ORACLE, STACKER, Score, margin
from dsense.store import description
from dsense.store.catalogue import Store
from dsense.store.cells import StoredRow
from dsense.store.layout import CLEAN_WAVEFORM, NOISY_WAVEFORM, Layer


@dataclass(frozen=True)
class _ScoreTask:
    id: str
    rows: list[tuple[Source, StoredRow]]
    enhanced: Path


def run(
    pipeline: str | os.PathLike[str] | Pipeline,
    out: str | os.PathLike[str],
    *,
    train: str | os.PathLike[str],
    test: str | os.PathLike[str],
    overwrite: bool = False,
    **where: Unpack[ClusterOptions],
) -> Outcome:
    """Train a pipeline on one paired corpus and score it on another.

    `out` gets train.zarr, test.zarr, model/, enhanced/, scores.csv, summary.json and report.html.
    """
    pipeline, root = Pipeline.load(pipeline), Path(out)
    training, testing = read_corpus(Path(train)), read_corpus(Path(test))
    training.require_pairs()
    testing.require_pairs()
    pipeline.check()
    check_trainable(pipeline)
    inputs = [
        path
        for each in (training, testing)
        for path in each.files() + member_files(pipeline, each.source)
    ]
    reports = OutputFolder(root, overwrite=overwrite)
    reports.check(REPORT_FILES, inputs)
    destination = plan_outputs(
        testing, OutputFolder(root / "enhanced", overwrite=overwrite), inputs
    )
    model.check_destination(root / "model")
    description.check_destination(root / "test.zarr", pipeline.stft)

    with Cluster(**where) as cluster:
        extracted = fill_store(cluster, training, root / "train.zarr", Setup(pipeline))
        if not extracted.rows:
            first = extracted.outcome.failures[0]
            raise DsenseError(
                f"No training pair could be used. The first, {first.id}: {first.cause}"
            )
        trained = fit_model(cluster, Store(root / "train.zarr"), root / "model", pipeline)
        stacker = model.Model.load(root / "model").with_outside_members_of(pipeline)
        tested = fill_store(cluster, testing, root / "test.zarr", Setup(stacker.pipeline, stacker))
        enhanced = write_outputs(cluster, testing, destination, tested.setup, tested)
        with destination.folder.writing():  # enhanced/ is this test set's, and no earlier one's
            destination.folder.remove_all_but(destination.names.values(), inputs, "*")

        unwritten = {failure.id for failure in enhanced.failures}
        tasks = [
            _ScoreTask(id, rows, destination.folder.root / destination.names[id])
            for id, rows in tested.rows.items()
            if id not in unwritten
        ]
        scores: list[Score] = []
        for task, result in cluster.map_items("Scoring", _score_recording, tasks, tested.setup):
            if isinstance(result, Exception):
                result = unscored(task.id, _systems(pipeline), result)
            scores += result

    steps = (extracted.outcome, trained, enhanced)
    failures = [failure for step in steps for failure in step.failures]
    outcome = scored_outcome(scores, _systems(pipeline), failures, reports)
    outcome = replace(
        outcome,
        notes=[
            *dict.fromkeys(note for step in steps for note in step.notes),
            *_leakage(extracted, tested),
        ],
        facts={
            **margin(outcome.systems, pipeline.enhancers),
            "pipeline": pipeline.name,
            "training": trained.facts,
        },
    )
    write_reports(reports, outcome, scores, testing)
    return outcome


def _systems(pipeline: Pipeline) -> list[str]:
    return [NOISY, *pipeline.enhancers, STACKER, ORACLE]


def _leakage(training: Extraction, testing: Extraction) -> list[str]:
    seen = {rows[0][1].row.noisy_digest for rows in training.rows.values()}
    count = sum(rows[0][1].row.noisy_digest in seen for rows in testing.rows.values())
    note = f"The stacker was trained on {counted(count, 'test recording')}, which flatters it."
    return [note] if count else []


def _score_recording(task: _ScoreTask, setup: Setup) -> list[Score]:
    reference = task.rows[0][0].clean
    assert reference
    blocks = _all_systems(task, probe(task.enhanced), setup)
    pieces = join(blocks, setup.pipeline.stft.sample_rate_hz)
    return measure(task.id, _systems(setup.pipeline), reference.audio, pieces)


def _all_systems(task: _ScoreTask, enhanced: AudioFile, setup: Setup) -> Iterator[NDArray]:
    """(sample, channel, 1 + system) blocks at the pipeline's rate, the clean speech first.

    The stacker is scored by the file that it delivered.
    """
    pipeline = setup.pipeline
    for index, rows in itertools.groupby(task.rows, lambda row: row[0].noisy.index):
        channels = []
        for source, stored in rows:
            signals = Signals(setup, source, stored)
            members = [signals[Layer("waveform", name)] for name in pipeline.enhancers]
            stacked = Block(enhanced, index).read(source.channel, pipeline.stft.sample_rate_hz)
            oracle = signals.masked(speech_dominates(signals.oracle))
            given = [signals[CLEAN_WAVEFORM], signals[NOISY_WAVEFORM]]
            channels.append(np.stack([*given, *members, stacked, oracle], axis=1))
        yield np.stack(channels, axis=1)
