"""`run`: extract, train, enhance, score and report, by the same jobs as those verbs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Unpack

from dsense.audio.locations import Location
from dsense.errors import DsenseError
from dsense.evaluation.mask_study import check_example, study_masks
from dsense.evaluation.reliance import measure_reliance
from dsense.evaluation.system_outputs import StoredOutputs
from dsense.fs.content import digest
from dsense.fs.paths import PathLike, as_path
from dsense.fs.record import OutputFolder
from dsense.inference.add_back import AddBack
from dsense.inference.cache import StoredBlock
from dsense.jobs.adopting import adopt_tested
from dsense.jobs.devices import check_device
from dsense.jobs.enhancing import Enhancement
from dsense.jobs.extracting import Extraction, fill_store
from dsense.jobs.inputs import read_input
from dsense.jobs.scoring import Evaluation, ScoreOptions
from dsense.jobs.session import Session
from dsense.jobs.training import Training, clean_speech, examples_of, given_speech, most_components
from dsense.model import Model
from dsense.outcome import NOISY, ORACLE, RATIO_ORACLE, STACKER, Outcome, counted
from dsense.pipeline import Pipeline
from dsense.report.page import STUDY_FILES, RunDetails
from dsense.store.costs import read_costs
from dsense.store.description import check_destination
from dsense.training.clean_speech import CleanSpeech


def run(
    pipeline: PathLike | Pipeline,
    out: PathLike,
    *,
    train: PathLike,
    test: PathLike,
    speech: PathLike | None = None,
    where: str | None = None,
    overwrite: bool = False,
    allow_commands: bool = False,
    **options: Unpack[ScoreOptions],
) -> Outcome:
    """Train a pipeline on one paired corpus, and score it on another.

    `out` gets train.zarr, test.zarr, model/, enhanced/, scores.csv, summary.json and report.html.
    Each of the pipeline's variants is scored too, and leaves its model in variants/. Its figures
    go in figures/. `speech` is clean speech for a synthesis that reconstructs, in place of the
    training set's. `where` is a condition that selects in both sets. The options for scoring are
    those of `score`.
    """
    named = pipeline.name if isinstance(pipeline, Pipeline) else pipeline
    pipeline, root = Pipeline.load(pipeline), as_path(out).absolute()
    training, testing = (
        read_input(as_path(x), pipeline, allow_commands, where=where) for x in (train, test)
    )
    training.require_pairs()
    testing.require_pairs()
    pipeline.check()
    check_example(pipeline, testing)
    check_destination(root / "test.zarr", pipeline.stft)
    reports, audio = (
        OutputFolder(x, "run", overwrite=overwrite) for x in (root, root / "enhanced")
    )
    training_files = training.files()
    for folder in (reports, audio):
        folder.inputs += training_files
    evaluation = Evaluation(testing, reports, options, has_input=True)
    reports.require_free(STUDY_FILES if pipeline.figures else ())
    enhancement, variants = Enhancement(testing, audio), pipeline.variants.items()
    folders = {STACKER: ("model", pipeline)} | {k: (f"variants/{k}", x) for k, x in variants}
    jobs = {
        system: Training(root / "train.zarr", root / name, its, overwrite=overwrite)
        for system, (name, its) in folders.items()
    }

    with Session(**evaluation.cluster_options) as session, ExitStack() as held:
        pipelines = [job.pipeline for job in jobs.values()]
        check_device(session, *pipelines)
        held.enter_context(reports.writing())
        evaluation.start(session)
        clean = given_speech(session, speech, pipelines, allow_commands)
        if needs_speech := not clean and most_components(pipelines):  # refuse too little at once
            clean_speech(session, training, pipeline.stft, needs_speech)
        seen = fill_store(session, training, root / "train.zarr", Model(pipeline), overwrite=True)
        if seen.outcome.failures and not seen.finished:
            first = seen.outcome.failures[0]
            raise DsenseError(
                f"No training pair could be used. The first, {first.id}: {first.cause}"
            )
        if needs_speech:
            clean = CleanSpeech.of_examples(examples_of(seen.store, pipeline), pipeline.stft)
        trained = jobs[STACKER].run(session, seen.store, clean)
        model = jobs[STACKER].model()

        held.enter_context(audio.writing())
        adopt_tested(audio, root / "test.zarr")
        enhancement.plan(session, model, AddBack())
        tested = fill_store(
            session, testing, root / "test.zarr", model, enhancement, overwrite=True
        )
        enhanced = enhancement.finish(session, tested.outcome, prune=True)

        test_blocks = tested.blocks()
        recordings = _system_outputs(session, enhancement, test_blocks, enhanced, pipeline)
        systems, notes = _score(session, evaluation, recordings, jobs, seen, clean)
        for failure in (each for each in enhanced.failures if each.id in evaluation.columns):
            evaluation.scorer.give_up(failure.id, systems, DsenseError(failure.cause))
        blocks, study = [block for each in recordings for block in each.blocks], None
        if pipeline.figures:
            models = {system: job.model() for system, job in jobs.items()}
            met = examples_of(seen.store, pipeline).split(held=False)
            study = study_masks(session, pipeline.figures, models, met, blocks)
        steps = (seen.outcome, trained, enhanced)
        failures = [failure for step in steps for failure in step.failures]
        outcome = evaluation.conclude(
            recordings, systems, [STACKER], failures, [*pipeline.enhancers]
        )
        notes = [*dict.fromkeys(x for step in (*steps, outcome) for x in step.notes), *notes]
        facts = {**outcome.facts, "pipeline": pipeline.name, "training": trained.facts}
        outcome = replace(
            outcome,
            notes=[
                *dict.fromkeys(training.notes + testing.notes),
                *notes,
                *_leakage(seen.blocks(), clean, test_blocks),
            ],
            facts=facts | ({"masks": study.summary()} if study else {}),
        )
        adds = {name: line["adds"] for name, line in trained.systems.items() if "adds" in line}
        reliance, costs = measure_reliance(session, model, blocks), read_costs(tested.store.path)
        details = RunDetails(pipeline.tables(), costs, adds, reliance, study)
        paths = {"--train": train, "--test": test, "--speech": speech}
        words = ["run", named, root, *(["--where", where] if where else [])]
        return evaluation.report(outcome, words, paths, allow_commands, model, details)


def _system_outputs(
    session: Session,
    job: Enhancement,
    stored: Mapping[str, list[StoredBlock]],
    enhanced: Outcome,
    pipeline: Pipeline,
) -> list[StoredOutputs]:
    """The stacker is scored by the files that it wrote."""
    failed, rate_hz = {x.id for x in enhanced.failures}, pipeline.stft.sample_rate_hz
    blocks = {id: its for id, its in stored.items() if id not in failed}
    files = {id: Location(job.folder.root / job.names[id]) for id in blocks}
    inputs = {each.id: each.noisy for each in job.corpus.recordings}
    session.probe(files.values(), job.folder)
    audio = ({NOISY: session.audio(inputs[id]), STACKER: session.audio(files[id])} for id in blocks)
    return [StoredOutputs(id, x, blocks[id], rate_hz) for id, x in zip(blocks, audio, strict=True)]


def _score(
    session: Session,
    evaluation: Evaluation,
    recordings: Sequence[StoredOutputs],
    jobs: Mapping[str, Training],
    seen: Extraction,
    speech: CleanSpeech | None,
) -> tuple[list[str], list[str]]:
    """Score every system. Returns their names, and the notes from training the variants.

    Variants go one at a time, since a forest's model can be hundreds of megabytes.
    """
    scorer, pipeline, notes = evaluation.scorer, jobs[STACKER].pipeline, []
    systems = [NOISY, *pipeline.enhancers, STACKER, ORACLE]
    systems += [RATIO_ORACLE] if pipeline.variants else []
    scorer.measure(recordings, systems, Model(pipeline))
    for number, name in enumerate(pipeline.variants, 1):
        session.progress.say(f"Variant {number} of {len(pipeline.variants)}: {name}")
        trained = jobs[name].run(session, seen.store, speech, compare=False)
        notes += [f"{name}: {note}" for note in trained.notes]
        recipe = digest((model := jobs[name].model()).recipe())
        scorer.measure([replace(each, recipe=recipe) for each in recordings], [name], model)
    return [*systems, *pipeline.variants], notes


def _leakage(
    training: Mapping[str, list[StoredBlock]],
    speech: CleanSpeech | None,
    testing: Mapping[str, list[StoredBlock]],
) -> Iterator[str]:
    trained, tested = ([blocks[0].info for blocks in x.values()] for x in (training, testing))
    mixtures = {each.noisy_digest for each in trained}
    voices = {each.fingerprint for each in trained}
    voices |= {each.fingerprint for each in speech.pieces} if speech else set()
    if count := sum(each.noisy_digest in mixtures for each in tested):
        yield f"The stacker was trained on {counted(count, 'test recording')}, which flatters it."
    elif count := sum(each.fingerprint in voices for each in tested):
        recordings = counted(count, "test recording")
        yield f"Training had the clean speech of {recordings}, which flatters it."
