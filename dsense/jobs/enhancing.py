"""Enhancing a corpus into a folder of audio files: what is due, making it, and reporting on it."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from dsense.audio.blocks import Block
from dsense.audio.files import AudioFile
from dsense.corpus.base import Corpus, Recording
from dsense.corpus.folders import ALIGNED, bare_id
from dsense.corpus.parts import whole_id
from dsense.corpus.selection import Amount
from dsense.corpus.spreadsheet import as_retry
from dsense.enhancers.folder import MemberFile
from dsense.errors import AudioError, DsenseError, Failure
from dsense.fs.content import digest
from dsense.fs.drafts import Plan
from dsense.fs.identity import resolver
from dsense.fs.paths import remove
from dsense.fs.record import OutputFolder
from dsense.inference.add_back import AddBack
from dsense.inference.members import ChannelBlock, channel_blocks, crosses_bands
from dsense.jobs.adopting import adopt_after_move, adopt_manifests, unused_outputs
from dsense.jobs.export import Export
from dsense.jobs.inputs import member_files
from dsense.jobs.manifests import Finished, Manifest
from dsense.jobs.naming import output_name, output_names, part_name, refuse_collisions
from dsense.jobs.rendering import (
    VERSION,
    Cut,
    Part,
    Rendered,
    Task,
    prepare_batch,
    render,
    render_part,
)
from dsense.jobs.session import Session
from dsense.jobs.tally import Tally, orphan_notes, write_failures
from dsense.model import Model
from dsense.outcome import Outcome, counted, failures_note

_TASKS_PER_THREAD = 4


class Enhancement:
    """One job that writes enhanced audio. Making it refuses any name that would destroy a file.

    Call `plan` and then `finish`, while the folder is `writing`. Between them, `due` has the tasks
    that remain, by id. `only_name` is the user's name for a single output file.
    """

    def __init__(
        self,
        corpus: Corpus,
        folder: OutputFolder,
        only_name: str | None = None,
        export: Export | None = None,
    ) -> None:
        self.folder, self._only_name, self._export = folder, only_name, export or Export()
        # The folder's own list of failures stands for the job that wrote it.
        own_list = corpus.source.parent.resolve() == folder.root.resolve()
        entry = folder.entry(corpus.source.name) if own_list else None
        self.is_retry = bool(entry and not entry.origin and corpus.source.match("failures*.csv"))
        if entry and self.is_retry:
            folder.job, corpus = list(entry.job or folder.job), as_retry(corpus)
        self.corpus, self._manifest = corpus, Manifest(corpus, self._export, is_retry=self.is_retry)
        # A row that cannot be read may be that of any output.
        self._has_unread_rows = bool(corpus.rewriter and corpus.rejected)
        self.names, failures = output_names(corpus, folder.root, self._export)
        self.names = {id: only_name or name for id, name in self.names.items()}
        self.failures, self._tally = [*corpus.rejected, *failures], Tally()
        refuse_collisions(folder.root, self.names, self._manifest.names)
        folder.inputs += corpus.files()
        folder.check([*self.names.values(), *self._manifest.names])

    def plan(self, session: Session, model: Model, add_back: AddBack) -> None:
        """Decode the inputs, and find the outputs that are due."""
        folder, self._model, checked = self.folder, model, set(self.names.values())
        session.require_visible(folder.state / "lock")
        session.probe((each.noisy for each in self.corpus.recordings), folder)
        self.member_files = files = member_files(session, self.corpus, model.pipeline, folder)
        self._finished, plans, unknown = dict[str, Finished](), dict[str, Plan](), set[str]()
        for recording, audio, plan in self._plans(session, add_back, files):
            id, name = recording.id, self.names[recording.id]
            cuts: Sequence[Cut] = [Cut(name, 0, audio.n_samples)]
            if self._export.cuts(audio):
                if known := folder.contents.find(name, plan.key):
                    cuts = [Cut(*each) for each in known[0]]
                else:  # the first part stands for those that are still unknown
                    cuts = [Cut(part_name(name, 1), 0, 0)]
                    unknown.add(id)
            self._finished[id], plans[id] = Finished(recording, audio, cuts), plan
        cut_ids = [id for id, each in self._finished.items() if self._export.cuts(each.audio)]
        refuse_collisions(folder.root, self.names, self._manifest.names, cut_ids)
        by_name = {x.name: plans[id] for id, each in self._finished.items() for x in each.files}
        folder.check(by_name.keys() - checked)
        self._take_over(by_name)
        due, changed = folder.due(by_name)
        self._n_reused, self.due = 0, dict[str, Task]()
        for id, (_, audio, cuts) in self._finished.items():
            if errors := [changed[each.name] for each in cuts if each.name in changed]:
                self.failures.append(Failure.of(id, errors[0]))
            elif id in unknown or any(each.name in due for each in cuts):
                blocks, name = channel_blocks(audio, None, files[id]), self.names[id]
                self.due[id] = Task(
                    id, audio, blocks, name, plans[id], add_back, self._export, folder.scratch
                )
            else:
                self._n_reused += 1
                self._tally.without_speech += [] if cuts else [id]
        olds = ((folder.entry(name), by_name[name]) for name in due)
        self._outdates_manifest = any(old and old.key != new.key for old, new in olds)

    def publish(self, results: Sequence[tuple[Task, Rendered | Exception]]) -> None:
        """Put finished drafts in place."""
        rendered = [(task, each) for task, each in results if isinstance(each, Rendered)]
        drafts = {cut.name: draft for _, each in rendered for cut, draft in each.drafts.items()}
        if drafts and self._outdates_manifest:  # if the job is killed, no manifest may be untrue
            self.folder.remove(self._manifest.all_names)
            self._outdates_manifest = False
        were_cut = [(task, each) for task, each in rendered if self._export.cuts(task.audio)]
        self.folder.refuse_inputs(cut.name for _, each in were_cut for cut in each.drafts)
        errors = self.folder.publish(drafts)
        for task, result in results:
            del self.due[task.id]
            if isinstance(result, Exception):
                self.failures.append(Failure.of(task.id, result))
            elif own := [errors[cut.name] for cut in result.drafts if cut.name in errors]:
                self.failures.append(Failure.of(task.id, own[0]))
            else:
                self._tally.add(task.id, task.audio.seconds, result.written, result.warnings)
                self._finished[task.id] = self._finished[task.id]._replace(files=[*result.drafts])
        if were_cut:
            lines = [(task.name, task.plan.key, list(each.drafts)) for task, each in were_cut]
            olds = (x for name, *_ in lines for x in self.folder.contents.entries.get(name, ()))
            self.folder.remove({name for _, cuts in olds for name, *_ in cuts} - drafts.keys())
            self.folder.remember(lines)

    def finish(self, session: Session, stored: Outcome | None = None, *, prune: bool) -> Outcome:
        """Make what is still due, and write the lists. `stored` is how filling a store went.

        `prune` deletes this job's earlier outputs whose inputs are gone.
        """
        self._render(session)
        folder, failed = self.folder, {each.id for each in self.failures}
        finished = {id: each for id, each in self._finished.items() if id not in failed}
        self.failures += self._manifest.write(session, folder, finished)
        failed, of_store = {each.id for each in self.failures}, stored.failures if stored else ()
        failures = sorted({*self.failures, *self._tally.member_failures, *of_store})
        orphans, of_dropped = self._unused(failed)
        pruned = folder.remove(orphans) if prune else []
        orphans = sorted(set(orphans).difference(pruned))
        is_listed = not (self._only_name or self.is_retry)
        listed = is_listed and write_failures(folder, self.corpus, failures, self._manifest.names)
        return self._tally.outcome(
            folder.root,
            "file",
            self._n_reused,
            failures=failures,
            notes=[
                *(stored.notes if stored else session.duration_notes(self.corpus.recordings)),
                *self._tally.notes(),
                *self._notes(failed, of_dropped, prune),
                *orphan_notes(orphans, pruned),
                *failures_note(listed or None),
            ],
            facts={
                **Amount.of(self.corpus.dropped).facts,
                **{"without_input": orphans, "pruned": pruned},
            },
        )

    def _plans(
        self, session: Session, add_back: AddBack, files: Mapping[str, Mapping[str, MemberFile]]
    ) -> Iterator[tuple[Recording, AudioFile, Plan]]:
        """For the recordings that can be read. This also settles their `names`."""
        resolved, recipe, pipeline = resolver(), digest(self._model.recipe()), self._model.pipeline
        for recording in [each for each in self.corpus.recordings if each.id in self.names]:
            id, noisy = recording.id, recording.noisy
            try:
                audio = session.audio(noisy, allow_empty=True)
                if not self._manifest.allows(id, audio):
                    raise AudioError(f"{audio}: its transforms need its rate. Leave out --rate.")
            except Exception as error:
                self.failures.append(Failure.of(id, error))
                continue
            self.names[id] = self._settled(output_name(recording, audio, self._export))
            made = [each.digest for each in files[id].values()] if audio.n_samples else []
            first = ChannelBlock(Block(audio, 0), 0, None, files[id])
            if crosses_bands(first, pipeline.stft.sample_rate_hz, pipeline.enhancers):
                made.append("bands")  # outputs whose key lacks this lost a member's top band
            settings = add_back.key, *self._export.key(audio)
            key = digest(VERSION, recipe, audio.digest, audio.format_key, made, *settings)
            path, inside = resolved(noisy.path), noisy.inside and f"#{noisy.inside}"
            place = "" if noisy.pipes else f"{path}{inside} {noisy.span or ''}"
            source = self._manifest.origin[0] if self.corpus.rewriter else path
            yield recording, audio, Plan(key, (source, audio.digest, place))

    def _settled(self, name: str) -> str:
        if self._only_name and Path(self._only_name).suffix.lower() != Path(name).suffix.lower():
            raise DsenseError(
                f"{self._only_name}: without --format, the output keeps a lossless input's format, "
                f"and is otherwise FLAC. End its name in {Path(name).suffix}."
            )
        return self._only_name or name

    def _take_over(self, plans: Mapping[str, Plan]) -> None:
        """Adopt what is this job's under another INPUT's name. Refuse another job's manifest."""
        manifests = self._manifest.names
        ours = {*plans, *self.names.values(), *manifests}

        def is_wanted(name: str) -> bool:
            """Whether it is one of this job's files, or is named as a file that goes with one."""
            ids = self.names.keys() & _possible_ids(name)
            is_aligned = name.startswith(f"{ALIGNED}/")
            return name in ours or any(is_aligned or self.names[x] == bare_id(name) for x in ids)

        adopt_after_move(self.folder, plans, is_wanted)
        adopt_manifests(self.folder, manifests, is_wanted)
        self.folder.require_free(manifests, self._manifest.origin)

    def _render(self, session: Session) -> None:
        """A recording that is too much of the job for one worker has a task for each block."""
        if not self.due:
            return
        threads, parts = max(session.n_threads, 1), defaultdict[str, list[Part]](list)
        fair_share = sum(x.seconds for x in self.due.values()) / (_TASKS_PER_THREAD * threads)
        long = [x for x in self.due.values() if len(x.blocks) > 1 and x.seconds > fair_share]
        pieces = [each for task in long if threads > 1 for each in task.by_block()]
        for task, part in session.map_tasks(
            "Enhancing long files", render_part, pieces, self._model
        ):
            if isinstance(part, Part):
                parts[task.id].append(part)
            elif task.id in self.due:
                self.publish([(task, part)])
        for id in parts.keys() & self.due.keys():
            self.due[id] = replace(self.due[id], blocks=[], stored={}, parts=sorted(parts[id]))
        tasks = sorted(self.due.values(), key=lambda task: task.id not in parts)
        for batch in session.map_batches(
            "Enhancing",
            render,
            tasks,
            self._model,
            seconds=lambda task: task.seconds,
            prepare=prepare_batch,
        ):
            self.publish(batch)
            for part in (x for task, _ in batch for x in task.parts):
                remove(part.path)  # not on the worker, whose task may have to be repeated

    def _unused(self, failed: set[str]) -> tuple[list[str], list[str]]:
        """This job's outputs whose inputs are gone, and those of the recordings that `--where`
        dropped. A recording that failed is neither."""
        if self.is_retry or self._only_name or self._has_unread_rows:
            return [], []
        current = {cut.name for each in self._finished.values() for cut in each.files}
        current |= {*self._manifest.names, *self._manifest.companions}
        dropped, gone, of_dropped = {x.id for x in self.corpus.dropped}, list[str](), list[str]()
        for name in unused_outputs(self.folder, self.corpus.source, current):
            if failed.isdisjoint(ids := _possible_ids(name)):
                (gone if dropped.isdisjoint(ids) else of_dropped).append(name)
        return gone, of_dropped

    def _notes(self, failed: Collection[str], of_dropped: list[str], prune: bool) -> Iterator[str]:
        root = self.folder.root
        for audio in (each.audio for each in self._finished.values() if not each.audio.n_samples):
            yield f"{audio}: empty; it holds no samples, and nor does its output."
        if self.is_retry and self._tally.n_recordings:
            yield "Repeat the first command to add these to its manifest and clear its failures."
        if stale := [id for id in failed if id in self.names and (root / self.names[id]).exists()]:
            yield f"{counted(len(stale), 'failed item')} kept an old output, such as {min(stale)}."
        if not self.corpus.shards and any(each.noisy.inside for each in self.corpus.recordings):
            yield "The records became files. To keep all their other fields, pass --shards."
        if of_dropped:
            yield (
                f"Kept {counted(len(of_dropped), 'earlier output')} of recordings that --where "
                f"dropped, such as {min(of_dropped)}. The new manifest does not list them."
            )
        if prune and self._has_unread_rows:
            yield "Nothing was deleted, because some rows of the manifest cannot be read."


def _possible_ids(name: str) -> list[str]:
    """The ids that an output or its companion may belong to, and the folders that it is in."""
    name = re.sub(rf"^{re.escape(ALIGNED)}/[^/]+/(.*)\.\w+$", r"\1", name)
    folders = [name[: slash.end()] for slash in re.finditer("/", name)]
    whole = whole_id(stem := bare_id(name))
    return [name, stem, bare_id(stem), whole, whole + name.removeprefix(stem), *folders]
