"""`run`: extract, train, enhance, score and report."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from numpy.typing import NDArray

from dsense import model
from dsense.audio.blocks import Block
from dsense.audio.files import AudioFile, probe
from dsense.batch import study, variants
from dsense.batch.clean_speech import CleanSpeech
from dsense.batch.cluster import Cluster, ClusterOptions
from dsense.batch.delivery import write_outputs
from dsense.batch.destination import Destination
from dsense.batch.extract import Extraction, fill_store
from dsense.batch.row_scores import score_recordings
from dsense.batch.score import scored_outcome
from dsense.batch.signals import Setup, Signals
from dsense.batch.sources import member_files
from dsense.batch.synthesis_speech import enough_speech, given_speech, stored_speech
from dsense.batch.train import (
    check_model_folder,
    check_trainable,
    fit_model,
)
from dsense.enhancers.runner import Source
from dsense.errors import DsenseError
from dsense.manifests.inputs import read_corpus
from dsense.manifests.spreadsheet import FAILURES_NAME
from dsense.masks import speech_dominates
from dsense.outcome import Outcome, counted
from dsense.outputs import OutputFolder
from dsense.pipeline import Pipeline
from dsense.places import as_path
from dsense.report.files import REPORT_FILES, STUDY_FILES, write_reports
from dsense.scores.summary import NOISY, ORACLE, STACKER, margin
from dsense.store import description
from dsense.store.catalogue import Store


def run(
    pipeline: str | os.PathLike[str] | Pipeline,
    out: str | os.PathLike[str],
    *,
    train: str | os.PathLike[str],
    test: str | os.PathLike[str],
    speech: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    allow_commands: bool = False,
    **where: Unpack[ClusterOptions],
) -> Outcome:
    """Train a pipeline on one paired corpus and score it on another.

    `out` gets train.zarr, test.zarr, model/, enhanced/, scores.csv, summary.json and report.html.
    Each of the pipeline's variants is scored too, and leaves its model in variants/. Its figures
    go in figures/. `speech` is clean speech for a synthesis that reconstructs, in place of the
    training set's.
    """
    pipeline, root = Pipeline.load(pipeline), as_path(out)
    training, testing = (
        read_corpus(as_path(x), allow_commands=allow_commands) for x in (train, test)
    )
    training.require_pairs()
    testing.require_pairs()
    pipeline.check()
    for each in (trainees := [pipeline, *pipeline.variants.values()]):
        check_trainable(each)
    study.check_example(pipeline, testing)
    for name in pipeline.variants:
        check_model_folder(root / variants.FOLDER / name, pipeline)
    inputs = [
        path
        for each in (training, testing)
        for path in each.files() + member_files(pipeline, each.source)
    ]
    reports = OutputFolder(root, overwrite=overwrite)
    reports.check([*REPORT_FILES, *(STUDY_FILES if pipeline.figures else ())], inputs)
    destination = Destination.plan(
        testing, OutputFolder(root / "enhanced", overwrite=overwrite), inputs
    )
    check_model_folder(root / "model", pipeline)
    description.check_destination(root / "test.zarr", pipeline.stft)

    with Cluster(**where) as cluster, reports.held():
        clean = given_speech(cluster, speech, trainees, allow_commands)
        if not clean:
            enough_speech(cluster, training, trainees)
        extracted = fill_store(cluster, training, root / "train.zarr", Setup(pipeline))
        if not extracted.rows:
            first = extracted.outcome.failures[0]
            raise DsenseError(
                f"No training pair could be used. The first, {first.id}: {first.cause}"
            )
        store = Store(root / "train.zarr")
        clean = clean or stored_speech(store, trainees)
        trained = fit_model(cluster, store, root / "model", pipeline, clean)
        stacker = model.Model.load(root / "model").with_outside_members_of(pipeline)
        tested = fill_store(cluster, testing, root / "test.zarr", Setup(stacker.pipeline, stacker))
        enhanced, destination = write_outputs(cluster, destination, tested.setup, tested)
        with destination.folder.writing():  # enhanced/ is this test set's, and no earlier one's
            ours = [*destination.names.values(), *destination.manifest_names, FAILURES_NAME]
            destination.folder.remove_all_but(ours, inputs, "*")

        unwritten = {failure.id for failure in enhanced.failures}
        delivered = {id: rows for id, rows in tested.rows.items() if id not in unwritten}
        paths = {id: destination.folder.root / destination.names[id] for id in delivered}
        scores = score_recordings(
            cluster, delivered, tested.setup, _systems(pipeline), _Outputs(paths)
        )
        varied, variant_notes = variants.score_variants(
            cluster, pipeline.variants, store, clean, tested, root
        )
        scores += varied
        studied = None
        if pipeline.figures:
            others = {name: variants.load_variant(root, x) for name, x in pipeline.variants.items()}
            models = {STACKER: stacker, **others}
            studied = study.study_masks(cluster, pipeline.figures, models, extracted, tested)

    steps = (extracted.outcome, trained, enhanced)
    failures = [failure for step in steps for failure in step.failures]
    systems = [*_systems(pipeline), *variants.variant_systems(pipeline)]
    outcome = scored_outcome(scores, systems, failures, reports)
    outcome = replace(
        outcome,
        notes=[
            *dict.fromkeys(note for step in steps for note in step.notes),
            *variant_notes,
            *_leakage(extracted, clean, tested),
        ],
        facts={
            **margin(outcome.systems, pipeline.enhancers),
            "pipeline": pipeline.name,
            "training": trained.facts,
            **({"masks": studied.summary()} if studied else {}),
        },
    )
    write_reports(reports, outcome, scores, testing, studied)
    return outcome


def _systems(pipeline: Pipeline) -> list[str]:
    return [NOISY, *pipeline.enhancers, STACKER, ORACLE]


def _leakage(training: Extraction, speech: CleanSpeech | None, testing: Extraction) -> list[str]:
    trained, tested = ([rows[0][1].row for rows in x.rows.values()] for x in (training, testing))
    mixtures = {row.noisy_digest for row in trained}
    if count := sum(row.noisy_digest in mixtures for row in tested):
        return [
            f"The stacker was trained on {counted(count, 'test recording')}, which flatters it."
        ]
    voices = {row.speech for row in trained} | (speech.likenesses if speech else set())
    count = sum(row.speech in voices for row in tested)
    note = (
        f"Training had the clean speech of {counted(count, 'test recording')}, which flatters it."
    )
    return [note] if count else []


@dataclass
class _Outputs:
    """Those of the `_systems`. The stacker is scored by the files that it `delivered`, by id."""

    delivered: Mapping[str, Path]
    _last: AudioFile | None = None

    def __call__(self, signals: Signals, source: Source) -> list[NDArray]:
        audio, path = self._last, self.delivered[source.id]
        if audio is None or audio.path != path:  # a long file has many rows
            audio = self._last = probe(path)
        stacked = Block(audio, source.noisy.index).read(source.channel, signals.stft.sample_rate_hz)
        oracle = signals.masked(speech_dominates(signals.oracle))
        members = signals.waveforms if len(signals.present) else ()
        return [signals.noisy_waveform, *members, stacked, oracle]
