"""Training a pipeline's stacker on a store, into a model's folder."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from dsense.audio.files import AudioFile
from dsense.corpus.base import Corpus
from dsense.corpus.inputs import read_corpus
from dsense.dsp.stft import Stft
from dsense.errors import DsenseError, Failure, StoreError
from dsense.evaluation.findings import margin
from dsense.fs.content import MODEL_DESCRIPTION, digest
from dsense.fs.paths import PathLike, as_path, is_path, remove, require_writable
from dsense.fs.record import OutputFolder
from dsense.jobs.extracting import unlisted_notes
from dsense.jobs.session import Session
from dsense.model import Model, bundled, pipeline_name, saved_files
from dsense.outcome import Outcome, counted
from dsense.pipeline import Pipeline
from dsense.stackers.base import Parent
from dsense.store.catalogue import Store
from dsense.store.costs import read_costs
from dsense.training.clean_speech import CleanSpeech
from dsense.training.data import CheckpointFile, Examples, StoredData


class Training:
    """One job that trains `pipeline` on the store at `store`, into the folder `root`.

    Making it refuses a pipeline that cannot train, and a folder that holds something else.
    """

    def __init__(self, store: Path, root: Path, pipeline: Pipeline, *, overwrite: bool) -> None:
        self.pipeline, self.folder = (
            pipeline,
            OutputFolder(root, "train", store, overwrite=overwrite),
        )
        for name, member in pipeline.enhancers.items():
            paths = (path.resolve() for _, path in member if is_path(path))
            if any(root.resolve() in (path, path.parent) for path in paths):
                raise DsenseError(
                    f"{root}: holds the member {name}, which training would replace. "
                    f"Choose another folder."
                )
        others = (x for x in root.glob("*") if not (x.name[0] == "." or self.folder.entry(x.name)))
        if root.is_file() or (not (root / MODEL_DESCRIPTION).exists() and any(others)):
            raise DsenseError(f"{root}: exists and is not a model. Choose a new or empty folder.")
        require_writable(root)
        if not overwrite and (root / MODEL_DESCRIPTION).exists() and pipeline_name(root) is None:
            raise DsenseError(
                f"{root / MODEL_DESCRIPTION}: damaged, or not written by dsense. To train a new "
                f"model here, pass --overwrite."
            )
        pipeline.stacker.check()
        try:
            parent = pipeline.stacker.parent
            self._parent = parent and Model.load(
                bundled(parent) if isinstance(parent, str) else parent
            )
        except DsenseError as error:
            raise DsenseError(
                f"The pipeline {pipeline.name} starts from {parent}: {error}"
            ) from None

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
            saved, has_record = saved_files(folder.root)
            if not has_record:  # the first release did not say which store a model came from
                folder.adopt(name for name in saved if not folder.entry(name))
            with suppress(DsenseError):
                if (model := Model.load(folder.root)).training.get("key") == key:
                    folder.adopt(saved)
                    outcome = _outcome(f"{folder.root} is up to date.", model, failures)
                    return replace(outcome, output=folder.root, reused=count, notes=notes)
            folder.require_free([MODEL_DESCRIPTION])
            model, facts = Model(pipeline), dict[str, Any]()
            if speech and synthesis:
                fitted = speech.fit(session, synthesis.components, synthesis.passes, synthesis.seed)
                model, facts["speech_frames"] = replace(model, speech=fitted.gmm), fitted.n_frames
            checkpoint = CheckpointFile(folder.root, key)
            data = StoredData(session, model, examples, self._as_parent(), checkpoint)
            fit = pipeline.stacker.fit(data)
            seconds = sum(x.info.n_samples for x in examples.blocks) / pipeline.stft.sample_rate_hz
            facts |= {"rows": count, "hours": round(seconds / 3600, 3), "held_out": {}}
            if compare and (unbiased := data.arrays_to_compare(fit)) is not None:
                data.step("Comparing on held-out speech")
                systems, held = data.validation.compare(unbiased), examples.held
                for name, cost in read_costs(store.path).items():
                    if name in pipeline.enhancers and name in systems:
                        systems[name]["seconds_per_hour"] = cost
                facts |= {
                    "held_out": {**held.counts, "rows": sum(held.is_held)},
                    "systems": systems,
                }
            session.progress.end()
            model = replace(model, arrays=fit.arrays, training={**facts, **fit.facts, "key": key})
            for name, content in (files := model.files()).items():
                folder.write(name, content)
            folder.remove(folder.names(folder.is_own, without=files))
            remove(checkpoint.path)
        used = data.n_used
        outcome = _outcome(f"Trained {folder.root} on {counted(used, 'block')}.", model, failures)
        notes = [*notes, *unlisted_notes(store), *fit.notes]
        return replace(outcome, output=folder.root, done=count, notes=notes)

    def _key(self, examples: Examples) -> str:
        pipeline, parent = self.pipeline, self._parent.recipe() if self._parent else None
        checksums = [list(each.checksums.values()) for each in examples.blocks]
        settings = [pipeline.name, pipeline.tables()["stacker"], list(pipeline.recipes().items())]
        return digest(settings, pipeline.stacker.version, checksums, examples.held.is_held, parent)

    def _as_parent(self) -> Parent | None:
        if not self._parent:
            return None
        its = self._parent.pipeline
        return Parent(
            its.name, its.stacker, its.stft, list(its.enhancers), self._parent.arrays or {}
        )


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


def _outcome(message: str, model: Model, failures: Sequence[Failure]) -> Outcome:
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
