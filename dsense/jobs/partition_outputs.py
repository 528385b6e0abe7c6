"""The enhanced files of one partition of a corpus: their names, what is due, and how it went."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dsense.audio.blocks import Block
from dsense.audio.files import AudioFile
from dsense.corpus.base import Corpus, Recording
from dsense.errors import AudioError, DsenseError, Failure
from dsense.fs.content import digest
from dsense.fs.drafts import Plan
from dsense.fs.identity import resolver
from dsense.fs.record import OutputFolder
from dsense.inference.add_back import AddBack
from dsense.inference.members import ChannelBlock, channel_blocks, crosses_bands
from dsense.jobs.export import Export
from dsense.jobs.inputs import member_files
from dsense.jobs.manifests import Finished, Manifest
from dsense.jobs.naming import output_name, output_names, part_name
from dsense.jobs.rendering import VERSION, Cut, Rendered, Task
from dsense.jobs.session import Session
from dsense.jobs.tally import Tally
from dsense.model import Model


class Destination(NamedTuple):
    """Where and how a job writes. `only_name` is the user's name for a single output file."""

    folder: OutputFolder
    export: Export
    only_name: str | None
    is_retry: bool


class PartitionOutputs:
    """Call `plan` and `find_due`, `publish` each task that is `due`, and then call `finish`.

    `names` has the outputs' names by id, and `plans` has the files by name.
    """

    def __init__(self, corpus: Corpus, destination: Destination) -> None:
        self.corpus, (self._folder, self._export, self._only_name, is_retry) = corpus, destination
        self.manifest = Manifest(corpus, self._export, is_retry=is_retry)
        self.names, failures = output_names(corpus, self._folder.root, self._export)
        self.names = {id: self._only_name or name for id, name in self.names.items()}
        self.failures, self.tally = [*corpus.rejected, *failures], Tally()
        self._folder.check(self.names.values())

    def plan(self, session: Session, model: Model, add_back: AddBack) -> None:
        """Decode the inputs, which settles the names."""
        folder, checked, self._add_back = self._folder, set(self.names.values()), add_back
        session.probe((each.noisy for each in self.corpus.recordings), folder)
        self.wrong_durations = session.wrong_durations(self.corpus.recordings)
        self.member_files = member_files(session, self.corpus, model.pipeline, folder)
        self.finished, self.plans = dict[str, Finished](), dict[str, Plan]()
        self._plans_by_id, self._uncut = dict[str, Plan](), set[str]()
        for recording, audio, plan in self._planned(session, model):
            id, name = recording.id, self.names[recording.id]
            cuts: Sequence[Cut] = [Cut(name, 0, audio.n_samples)]
            if self._export.cuts(audio):
                if known := folder.contents.find(name, plan.key):
                    cuts = [Cut(*each) for each in known[0]]
                else:  # the first part stands for those that are still unknown
                    cuts = [Cut(part_name(name, 1), 0, 0)]
                    self._uncut.add(id)
            self.finished[id], self._plans_by_id[id] = Finished(recording, audio, cuts), plan
            self.plans |= {each.name: plan for each in cuts}
        folder.check(self.plans.keys() - checked)

    @property
    def cut_ids(self) -> list[str]:
        return [id for id, each in self.finished.items() if self._export.cuts(each.audio)]

    def find_due(self) -> None:
        """Refuses the job if it would replace another's file."""
        folder, export = self._folder, self._export
        due, changed = folder.due(self.plans)
        self.n_reused, self.due = 0, dict[str, Task]()
        for id, (_, audio, cuts) in self.finished.items():
            if errors := [changed[each.name] for each in cuts if each.name in changed]:
                self.failures.append(Failure.of(id, errors[0]))
            elif id in self._uncut or any(each.name in due for each in cuts):
                blocks, name = channel_blocks(audio, None, self.member_files[id]), self.names[id]
                plan, scratch = self._plans_by_id[id], folder.scratch
                self.due[id] = Task(id, audio, blocks, name, plan, self._add_back, export, scratch)
            else:
                self.n_reused += 1
                self.tally.without_speech += [] if cuts else [id]
        olds = ((folder.entry(name), self.plans[name]) for name in due)
        self._outdates_manifest = any(old and old.key != new.key for old, new in olds)

    def publish(self, results: Sequence[tuple[Task, Rendered | Exception]]) -> None:
        """Put finished drafts in place."""
        folder = self._folder
        rendered = [(task, each) for task, each in results if isinstance(each, Rendered)]
        drafts = {cut.name: draft for _, each in rendered for cut, draft in each.drafts.items()}
        if drafts and self._outdates_manifest:  # if the job is killed, no manifest may be untrue
            folder.remove(self.manifest.all_names)
            self._outdates_manifest = False
        were_cut = [(task, each) for task, each in rendered if self._export.cuts(task.audio)]
        folder.refuse_inputs(cut.name for _, each in were_cut for cut in each.drafts)
        errors = folder.publish(drafts)
        for task, result in results:
            del self.due[task.id]
            if isinstance(result, Exception):
                self.failures.append(Failure.of(task.id, result))
            elif own := [errors[cut.name] for cut in result.drafts if cut.name in errors]:
                self.failures.append(Failure.of(task.id, own[0]))
            else:
                self.tally.add(task.id, task.audio.seconds, result.written, result.warnings)
                self.finished[task.id] = self.finished[task.id]._replace(files=[*result.drafts])
        if were_cut:
            lines = [(task.name, task.plan.key, list(each.drafts)) for task, each in were_cut]
            olds = (x for name, *_ in lines for x in folder.contents.entries.get(name, ()))
            folder.remove({name for _, cuts in olds for name, *_ in cuts} - drafts.keys())
            folder.remember(lines)

    def finish(self, session: Session) -> dict[str, bytes]:
        """Write the files that its part of the manifest needs. Returns that part, by file name."""
        failed = {each.id for each in self.failures}
        finished = {id: each for id, each in self.finished.items() if id not in failed}
        contents, failures = self.manifest.contents(session, self._folder, finished)
        self.failures += failures
        return contents

    def files(self) -> list[str]:
        """The names of the outputs and their companions, once it has finished."""
        outputs = (cut.name for each in self.finished.values() for cut in each.files)
        return [*outputs, *self.manifest.companions]

    def is_overtaken(self) -> bool:
        """Whether another job has replaced one of the outputs since this one made or checked it."""
        return any(
            (entry := self._folder.entry(cut.name)) and entry.key != self._plans_by_id[id].key
            for id, each in self.finished.items()
            for cut in each.files
        )

    def _planned(
        self, session: Session, model: Model
    ) -> Iterator[tuple[Recording, AudioFile, Plan]]:
        """For the recordings that can be read."""
        resolved, recipe, pipeline = resolver(), digest(model.recipe()), model.pipeline
        for recording in [each for each in self.corpus.recordings if each.id in self.names]:
            id, noisy, files = recording.id, recording.noisy, self.member_files[recording.id]
            try:
                audio = session.audio(noisy, allow_empty=True)
                if not self.manifest.allows(id, audio):
                    raise AudioError(f"{audio}: its transforms need its rate. Leave out --rate.")
            except Exception as error:
                self.failures.append(Failure.of(id, error))
                continue
            self.names[id] = self._settled(output_name(recording, audio, self._export))
            made = [each.digest for each in files.values()] if audio.n_samples else []
            first = ChannelBlock(Block(audio, 0), 0, None, files)
            if crosses_bands(first, pipeline.stft.sample_rate_hz, pipeline.enhancers):
                made.append("bands")  # outputs whose key lacks this lost a member's top band
            settings = self._add_back.key, *self._export.key(audio)
            key = digest(VERSION, recipe, audio.digest, audio.format_key, made, *settings)
            path, inside = resolved(noisy.path), noisy.inside and f"#{noisy.inside}"
            place = "" if noisy.pipes else f"{path}{inside} {noisy.span or ''}"
            source = self.manifest.origin[0] if self.corpus.rewriter else path
            yield recording, audio, Plan(key, (source, audio.digest, place))

    def _settled(self, name: str) -> str:
        if self._only_name and Path(self._only_name).suffix.lower() != Path(name).suffix.lower():
            raise DsenseError(
                f"{self._only_name}: without --format, the output keeps a lossless input's format, "
                f"and is otherwise FLAC. End its name in {Path(name).suffix}."
            )
        return self._only_name or name
