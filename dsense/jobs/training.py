"""Training a pipeline's stacker on a store, into a model's folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dsense.audio.files import AudioFile
from dsense.corpus.base import Corpus
from dsense.corpus.inputs import read_corpus
from dsense.dsp.stft import Stft
from dsense.errors import DsenseError, Failure, StoreError
from dsense.evaluation.findings import margin
from dsense.fs.content import digest
from dsense.fs.paths import PathLike, as_path, remove
from dsense.jobs.extracting import unlisted_notes
from dsense.jobs.model_folder import ModelFolder
from dsense.jobs.session import Session
from dsense.model import Model
from dsense.outcome import Outcome, counted
from dsense.pipeline import Pipeline
from dsense.store.catalogue import Store
from dsense.store.costs import read_costs
from dsense.training.clean_speech import CleanSpeech
from dsense.training.data import CheckpointFile, Examples, StoredData, as_parent
from dsense.training.validation import finding


class Training:
    """One job that trains `pipeline` on the store at `store`, into the folder `root`."""

    def __init__(self, store: Path, root: Path, pipeline: Pipeline, *, overwrite: bool) -> None:
        self.pipeline = pipeline
        self.folder = ModelFolder(root, "train", store, pipeline, overwrite=overwrite)

    def model(self) -> Model:
        """The trained one, ready to run."""
        return Model.load(self.folder.root).with_outside_members_of(self.pipeline)

    def run(
        self, session: Session, store: Store, speech: CleanSpeech | None, *, compare: bool = True
    ) -> Outcome:
        """Train, unless the model is up to date. `speech` is for a synthesis that reconstructs, in
        place of the store's. `compare` scores the stacker against its members, on held-out speech.
        """
        pipeline, folder, synthesis = self.pipeline, self.folder, self.pipeline.reconstruction
        examples = examples_of(store, pipeline)
        key, failures, count = self._key(examples), examples.failures, len(examples.blocks)
        if synthesis:
            speech = speech or CleanSpeech.of_examples(examples, pipeline.stft)
            speech.require_enough(synthesis.components)
            key = digest(key, synthesis.version, synthesis.model_dump(), speech.key)
            failures = [*failures, *speech.failures]
        notes = speech.notes if speech else ()
        with folder.writing():
            if model := folder.up_to_date(key):
                outcome = outcome_of(f"{folder.root} is up to date.", model, failures)
                return replace(outcome, output=folder.root, reused=count, notes=notes)
            model, facts = Model(pipeline), dict[str, Any]()
            if speech and synthesis:
                fitted = speech.fit(session, synthesis.components, synthesis.passes, synthesis.seed)
                model, facts["speech_frames"] = replace(model, speech=fitted.gmm), fitted.n_frames
            checkpoint = CheckpointFile(folder.root, key)
            data = StoredData(session, model, examples, as_parent(folder.parent), checkpoint)
            fit = pipeline.stacker.fit(data)
            seconds = sum(x.info.n_samples for x in examples.blocks) / pipeline.stft.sample_rate_hz
            facts |= {"rows": count, "hours": round(seconds / 3600, 3), "held_out": {}}
            if compare and (unbiased := data.arrays_to_compare(fit)) is not None:
                data.step("Comparing on held-out speech")
                if comparison := data.validation.compare(unbiased, fit.start):
                    facts |= {"systems": comparison.systems(), "gain": comparison.gain()}
                    for name, cost in read_costs(store.path).items():
                        if name in pipeline.enhancers:
                            facts["systems"][name]["seconds_per_hour"] = cost
                facts["held_out"] = {**examples.held.counts, "rows": sum(examples.held.is_held)}
            session.progress.end()
            model = replace(model, arrays=fit.arrays, training={**facts, **fit.facts, "key": key})
            folder.save(model)
            remove(checkpoint.path)
        used = data.n_used
        outcome = outcome_of(f"Trained {folder.root} on {counted(used, 'block')}.", model, failures)
        notes = [*notes, *unlisted_notes(store), *fit.notes]
        return replace(outcome, output=folder.root, done=count, notes=notes)

    def _key(self, examples: Examples) -> str:
        pipeline, parent = self.pipeline, self.folder.parent and self.folder.parent.recipe()
        checksums = [list(each.checksums.values()) for each in examples.blocks]
        settings = [pipeline.name, pipeline.tables()["stacker"], list(pipeline.recipes().items())]
        return digest(settings, pipeline.stacker.version, checksums, examples.held.is_held, parent)


def examples_of(store: Store, pipeline: Pipeline) -> Examples:
    if store.description.stft != pipeline.stft:
        raise StoreError(
            f"{store.path}: its STFT is not that of the pipeline {pipeline.name}. "
            f"Extract a new store with that pipeline."
        )
    return Examples(store.path, store.stored_blocks({"algorithm": pipeline.recipes()}), pipeline)


def most_components(pipelines: Sequence[Pipeline]) -> int:
    """Of the GMMs that their syntheses need. 0 if none needs one."""
    return max((x.reconstruction.components for x in pipelines if x.reconstruction), default=0)


def given_speech(
    session: Session, speech: PathLike | None, pipelines: Sequence[Pipeline], allow_commands: bool
) -> CleanSpeech | None:
    """The option --speech, for `pipelines` that share an STFT."""
    if speech is None:
        return None
    if not (components := most_components(pipelines)):
        raise DsenseError(
            f'--speech is for a [synthesis] with method = "gmm", which the pipeline '
            f"{pipelines[0].name} does not have. Leave it out."
        )
    corpus = read_corpus(as_path(speech), side="clean", allow_commands=allow_commands)
    return clean_speech(session, corpus, pipelines[0].stft, components)


def clean_speech(session: Session, corpus: Corpus, stft: Stft, components: int) -> CleanSpeech:
    """A corpus's clean side. Refuses too little for a GMM of so many `components`."""
    session.probe(each.clean for each in corpus.recordings if each.clean)
    files, failures = dict[str, AudioFile](), [*corpus.rejected, *corpus.unpaired]
    for each in corpus.recordings:
        try:
            if audio := each.clean and session.audio(each.clean):
                files.setdefault(each.columns.get("speech") or audio.fingerprint, audio)
        except Exception as error:
            failures.append(Failure.of(each.id, error))
    speech = CleanSpeech.of_files(corpus.source, files, stft, sorted(failures))
    speech.require_enough(components)
    return replace(speech, notes=corpus.notes)


def outcome_of(message: str, model: Model, failures: Sequence[Failure]) -> Outcome:
    """What training a model came to. Its first line says what was gained, then `message`."""
    message = f"{finding(model.training)} {message}".lstrip()
    facts, verdict = dict(model.training), ""
    systems = facts.pop("systems", {})
    if lead := margin(systems, list(model.pipeline.enhancers)):
        gain, best = lead["sdr_over_best_member"], lead["best_member"]
        verdict = (
            f"The stacker's SDR is {abs(gain):.2f} dB {'above' if gain >= 0 else 'below'} that of "
            f"its best member, {best}."
        )
    return Outcome(
        message=message, verdict=verdict, failures=failures, systems=systems, facts=facts | lead
    )
