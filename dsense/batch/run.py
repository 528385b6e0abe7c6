"""`run`: extract, train, enhance, score and report."""

from dataclasses import replace
from typing import Unpack

from dsense import model
from dsense.audio.locations import Location
from dsense.batch import study, variants
from dsense.batch.clean_speech import CleanSpeech
from dsense.batch.cluster import Cluster, ClusterOptions
from dsense.batch.delivery import write_outputs
from dsense.batch.destination import Destination
from dsense.batch.evaluation import DEFAULT_CLIPS, Evaluation
from dsense.batch.extract import Extraction, fill_store
from dsense.batch.probing import Probed
from dsense.batch.reliance import measure_reliance
from dsense.batch.signals import Setup
from dsense.batch.sources import member_files
from dsense.batch.synthesis_speech import enough_speech, given_speech, stored_speech
from dsense.batch.train import (
    check_model_folder,
    check_trainable,
    fit_model,
)
from dsense.batch.training_rows import TrainingRows
from dsense.batch.versions import StoredVersions
from dsense.errors import DsenseError
from dsense.manifests.failures import FAILURES_NAME
from dsense.manifests.inputs import read_corpus
from dsense.outcome import Outcome, counted
from dsense.outputs import OutputFolder
from dsense.pipeline import Pipeline
from dsense.places import PathLike, as_path
from dsense.report.files import REPORT_FILES, STUDY_FILES
from dsense.report.page import RunDetails
from dsense.settings import Words
from dsense.store import description
from dsense.store.costs import read_costs
from dsense.systems import NOISY, ORACLE, STACKER


def run(
    pipeline: PathLike | Pipeline,
    out: PathLike,
    *,
    train: PathLike,
    test: PathLike,
    speech: PathLike | None = None,
    metrics: Words = (),
    asr: PathLike | None = None,
    asr_command: str | None = None,
    language: str | None = None,
    by: Words = (),
    require: Words = (),
    clips: int = DEFAULT_CLIPS,
    overwrite: bool = False,
    allow_commands: bool = False,
    **where: Unpack[ClusterOptions],
) -> Outcome:
    """Train a pipeline on one paired corpus and score it on another.

    `out` gets train.zarr, test.zarr, model/, enhanced/, scores.csv, summary.json and report.html.
    Each of the pipeline's variants is scored too, and leaves its model in variants/. Its figures
    go in figures/. `speech` is clean speech for a synthesis that reconstructs, in place of the
    training set's. The options for scoring are those of `score`.
    """
    named = pipeline.name if isinstance(pipeline, Pipeline) else pipeline
    pipeline, root = Pipeline.load(pipeline), as_path(out)
    training, testing = (
        read_corpus(as_path(x), allow_commands=allow_commands) for x in (train, test)
    )
    training.require_pairs()
    testing.require_pairs()
    pipeline.check()
    evaluation = Evaluation(
        testing,
        has_input=True,
        metrics=metrics,
        asr=asr,
        asr_command=asr_command,
        language=language,
        by=by,
        require=require,
        clips=clips,
    )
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
    destination = replace(destination, takes_over=True)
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
        rows = TrainingRows.of(extracted.store, pipeline)
        clean = clean or stored_speech(rows, trainees)
        trained = fit_model(cluster, rows, root / "model", pipeline, clean)
        stacker = model.Model.load(root / "model").with_outside_members_of(pipeline)
        tested = fill_store(cluster, testing, root / "test.zarr", Setup(stacker.pipeline, stacker))
        enhanced, destination = write_outputs(cluster, destination, tested.setup, tested)
        with destination.folder.writing():  # enhanced/ is this test set's, and no earlier one's
            ours = [*destination.names.values(), *destination.manifest_names, FAILURES_NAME]
            destination.folder.remove_all_but(ours, inputs, "*")

        scorer = evaluation.scorer(cluster, reports)
        recordings = _delivered(cluster, tested, destination, enhanced)
        scorer.measure(recordings, _systems(pipeline), tested.setup)
        variant_notes = variants.score_variants(
            cluster, scorer, recordings, pipeline.variants, rows.store, clean, tested.setup, root
        )
        systems = [*_systems(pipeline), *variants.variant_systems(pipeline)]
        listed = {each.id for each in testing.recordings}
        for failure in (each for each in enhanced.failures if each.id in listed):
            scorer.give_up(failure.id, systems, DsenseError(failure.cause))
        members = list(pipeline.enhancers)
        findings = evaluation.findings(scorer, recordings, systems, [STACKER], members)
        studied = None
        if pipeline.figures:
            others = {name: variants.load_variant(root, x) for name, x in pipeline.variants.items()}
            models = {STACKER: stacker, **others}
            studied = study.study_masks(cluster, pipeline.figures, models, rows, tested)

        steps = (extracted.outcome, trained, enhanced)
        failures = [failure for step in steps for failure in step.failures]
        outcome = evaluation.outcome(scorer, findings, [STACKER], failures, reports)
        outcome = replace(
            outcome,
            notes=[
                *dict.fromkeys(note for step in (*steps, outcome) for note in step.notes),
                *variant_notes,
                *_leakage(extracted, clean, tested),
            ],
            facts={
                **outcome.facts,
                "pipeline": pipeline.name,
                "training": trained.facts,
                **({"masks": studied.summary()} if studied else {}),
            },
        )
        details = RunDetails(
            pipeline.tables(),
            read_costs(tested.store.path),
            {name: line["adds"] for name, line in trained.systems.items() if "adds" in line},
            measure_reliance(cluster, tested.setup, [row for x in recordings for row in x.rows]),
            studied,
        )
        paths = {"--train": train, "--test": test, "--speech": speech}
        command = evaluation.reproduction(["run", named, reports.root], paths, allow_commands)
        evaluation.report(
            cluster, reports, outcome, scorer, findings, recordings, command, tested.setup, details
        )
    return outcome


def _delivered(
    cluster: Cluster, tested: Extraction, destination: Destination, enhanced: Outcome
) -> list[StoredVersions]:
    """The stacker is scored by the files that it wrote."""
    failed, folder = {each.id for each in enhanced.failures}, destination.folder
    outputs = {
        id: Location(folder.root / destination.names[id]) for id in tested.rows if id not in failed
    }
    probed = Probed(cluster, outputs.values(), folder.probe_cache)
    return [
        StoredVersions(
            id,
            {NOISY: tested.rows[id][0][0].noisy.audio, STACKER: probed[output]},
            [stored for _, stored in tested.rows[id]],
            tested.setup.pipeline.stft.sample_rate_hz,
        )
        for id, output in outputs.items()
    ]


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
