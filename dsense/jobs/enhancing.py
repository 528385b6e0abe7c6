"""Enhancing a corpus into an output folder: what is due, making it, and reporting on it."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dsense.audio.blocks import Block
from dsense.audio.files import AudioFile
from dsense.corpus.base import Corpus, Enhanced
from dsense.corpus.folders import ALIGNED, bare_id
from dsense.corpus.spreadsheet import FAILURES_NAME, as_retry, failures_text
from dsense.errors import DsenseError, Failure
from dsense.fs.content import digest
from dsense.fs.drafts import Entry, Plan
from dsense.fs.identity import is_gone, resolver
from dsense.fs.paths import remove
from dsense.fs.record import OutputFolder
from dsense.inference.add_back import AddBack
from dsense.inference.members import ChannelBlock, channel_blocks, crosses_bands
from dsense.jobs.companions import write_companions
from dsense.jobs.inputs import correction_notes, member_files
from dsense.jobs.naming import output_name, output_names, refuse_collisions
from dsense.jobs.rendering import Part, Rendered, Task, render, render_part
from dsense.jobs.session import Session
from dsense.model import Model
from dsense.outcome import Outcome, counted, failures_note, tally

_VERSION = 1  # raise it whenever the same model makes another output of the same audio
_TASKS_PER_THREAD = 4


class Enhancement:
    """One job that writes enhanced audio. Making it refuses any name that would destroy a file.

    Call `plan` and then `finish`, while the folder is `writing`. Between them, `due` has the tasks
    that remain, by id. `only_name` is the user's name for a single output file.
    """

    def __init__(self, corpus: Corpus, folder: OutputFolder, only_name: str | None = None) -> None:
        self.folder, self._only_name = folder, only_name
        # The folder's own list of failures stands for the job that wrote it.
        own_list = corpus.source.parent.resolve() == folder.root.resolve()
        entry = folder.entry(corpus.source.name) if own_list else None
        self.is_retry = bool(entry and not entry.origin and corpus.source.match("failures*.csv"))
        if entry and self.is_retry:
            folder.job, corpus = list(entry.job or folder.job), as_retry(corpus)
        self.corpus = corpus
        self._manifests = corpus.rewriter.manifest_names if corpus.rewriter else []
        self._companions = set[str]()
        self._manifest_path = str(corpus.source.resolve()) if self._manifests else ""
        # A row that cannot be read may be that of any output.
        self._has_unread_rows = bool(self._manifests and corpus.rejected)
        self.names, failures = output_names(corpus, folder.root)
        self.names = {id: only_name or name for id, name in self.names.items()}
        self.failures, self._written = [*corpus.rejected, *failures], dict[str, Rendered]()
        refuse_collisions(folder.root, self.names, self._manifests)
        folder.inputs += corpus.files()
        folder.check([*self.names.values(), *self._manifests])

    def plan(self, session: Session, model: Model, add_back: AddBack) -> None:
        """Decode the inputs, and find the outputs that are due."""
        folder, self._model, self._audio = self.folder, model, dict[str, AudioFile]()
        session.require_visible(folder.state / "lock")
        session.probe((each.noisy for each in self.corpus.recordings), folder)
        files = member_files(session, self.corpus, model.pipeline, folder)
        resolved = resolver()
        planned, plans, recipe = dict(self.names), {}, digest(model.recipe())
        for recording in (each for each in self.corpus.recordings if each.id in planned):
            try:
                audio = session.audio(recording.noisy, allow_empty=True)
            except Exception as error:
                self.failures.append(Failure.of(recording.id, error))
                continue
            id, name = recording.id, self._settled(output_name(recording, audio))
            made = [each.digest for each in files[id].values()] if audio.n_samples else []
            first, pipeline = ChannelBlock(Block(audio, 0), 0, None, files[id]), model.pipeline
            if crosses_bands(first, pipeline.stft.sample_rate_hz, pipeline.enhancers):
                made.append("bands")  # outputs whose key lacks this lost a member's top band
            key = digest(_VERSION, recipe, audio.digest, audio.format_key, made, add_back.key)
            path, span = resolved(recording.noisy.path), recording.noisy.span
            inside = recording.noisy.inside and f"#{recording.noisy.inside}"
            place = "" if recording.noisy.pipes else f"{path}{inside} {span or ''}"
            origin = self._manifest_path or path, audio.digest, place
            self._audio[id], self.names[id], plans[name] = audio, name, Plan(key, origin)
        refuse_collisions(folder.root, self.names, self._manifests)
        folder.check(set(self.names.values()) - set(planned.values()))
        self._follow_move(plans)
        self._require_manifests_free()
        due, changed = folder.due(plans)
        self._n_reused, self.due = len(plans) - len(due) - len(changed), dict[str, Task]()
        for id, audio in self._audio.items():
            if (name := self.names[id]) in changed:
                self.failures.append(Failure.of(id, changed[name]))
            elif name in due:
                blocks = channel_blocks(audio, None, files[id])
                self.due[id] = Task(id, audio, blocks, name, plans[name], add_back, folder.scratch)
        olds = ((folder.entry(name), plans[name]) for name in due)
        self._changes_audio = any(x and new.origin[1] not in x.origin for x, new in olds)

    def publish(self, results: Sequence[tuple[Task, Rendered | Exception]]) -> None:
        """Put finished drafts in place."""
        drafts = {task.name: each.draft for task, each in results if isinstance(each, Rendered)}
        if drafts and self._changes_audio:  # if the job is killed, no manifest may be out of date
            self.folder.remove(self._manifests)
            self._changes_audio = False
        errors = self.folder.publish(drafts)
        for task, result in results:
            del self.due[task.id]
            if isinstance(end := errors.get(task.name, result), Exception):
                self.failures.append(Failure.of(task.id, end))
            else:
                self._written[task.id] = end

    def finish(self, session: Session, stored: Outcome | None = None, *, prune: bool) -> Outcome:
        """Make what is still due, and write the lists. `stored` is how filling a store went.

        `prune` deletes this job's earlier outputs whose inputs are gone.
        """
        self._render(session)
        self._write_manifest(session)
        failed, root = {each.id for each in self.failures}, self.folder.root
        written = sorted(self._written.items())
        of_members = [Failure.of(id, error) for id, x in written for error in x.warnings.failures]
        failures = sorted({*self.failures, *of_members, *(stored.failures if stored else ())})
        clipped = {id: each.clipped_samples for id, each in written if each.clipped_samples}
        orphans = self._orphans(failed)
        pruned = self.folder.remove(orphans) if prune else []
        orphans = sorted(set(orphans).difference(pruned))
        return Outcome(
            message=f"{tally('Enhanced', len(written), 'file', self._n_reused)} into {root}.",
            output=root,
            done=len(written),
            reused=self._n_reused,
            failures=failures,
            notes=[
                *(stored.notes if stored else session.duration_notes(self.corpus.recordings)),
                *self._notes(failed, clipped, orphans, pruned),
                *(
                    ["Nothing was deleted, because some rows of the manifest cannot be read."]
                    if prune and self._has_unread_rows
                    else []
                ),
                *failures_note(self._write_failures(failures)),
            ],
            facts={"clipped_samples": clipped, "without_input": orphans, "pruned": pruned},
        )

    def _settled(self, name: str) -> str:
        if self._only_name and Path(self._only_name).suffix.lower() != Path(name).suffix.lower():
            raise DsenseError(
                f"{self._only_name}: the output keeps a lossless input's format, and is otherwise "
                f"FLAC. End its name in {Path(name).suffix}."
            )
        return self._only_name or name

    def _follow_move(self, plans: Mapping[str, Plan]) -> None:
        """Take over the outputs that were made of this INPUT at a path where it no longer is.

        Another job counts as that if at least half of the names that both use have the same audio.
        """
        folder = self.folder

        def job_of(entry: Entry) -> tuple[str, ...] | None:
            if entry.job[:1] not in ((), folder.job[:1]) or not entry.origin:
                return None
            return tuple(entry.job) or (posixpath.dirname(entry.origin[0]),)

        votes = defaultdict[object, list[bool]](list)
        for name, plan in plans.items():
            old = folder.entry(name)
            if old and not folder.is_own(old) and (job := job_of(old)) and is_gone(old.origin[0]):
                votes[job].append(old.origin[1] == plan.origin[1])
        if moved := {job for job, same in votes.items() if 2 * sum(same) >= len(same)}:
            theirs = folder.names(lambda x: job_of(x) in moved and is_gone(x.origin[0]))
            ours = {*plans, *self._manifests}
            folder.adopt(name for name in theirs if name in ours or self._is_companion(name))

    def _require_manifests_free(self) -> None:
        """This job takes over another manifest's copy if it lists all that the other did."""
        folder, ours = self.folder, {*self.names.values(), *self._manifests}
        olds = {name: x for name in self._manifests if (x := folder.entry(name)) and x.origin}
        others = {
            old.origin[0]
            for old in olds.values()
            if not folder.is_own(old) and old.job[:1] in ((), folder.job[:1])
        }
        theirs = folder.names(lambda x: others.intersection(x.origin[:1]), ours) if others else []
        if others and all(map(self._is_companion, theirs)):
            folder.adopt(name for name, old in olds.items() if old.origin[0] in others)
        folder.require_free(self._manifests, (self._manifest_path, ""))

    def _is_companion(self, name: str) -> bool:
        """Whether it is named as a file that goes with one of this job's outputs."""
        is_aligned = name.startswith(f"{ALIGNED}/")
        ids = self.names.keys() & _possible_ids(name)
        return any(is_aligned or self.names[id] == bare_id(name) for id in ids)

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
            "Enhancing", render, tasks, self._model, seconds=lambda task: task.seconds
        ):
            self.publish(batch)
            for part in (x for task, _ in batch for x in task.parts):
                remove(part.path)  # not on the worker, whose task may have to be repeated

    def _write_manifest(self, session: Session) -> None:
        """Of the input's kind, for the finished recordings. With none, an older one stays."""
        if not (rewriter := self.corpus.rewriter):
            return
        failed = {each.id for each in self.failures}
        outputs = {
            id: Enhanced(self.folder.root, self.names[id], x.rate_hz, x.n_samples)
            for id, x in self._audio.items()
            if id not in failed
        }
        if wanted := rewriter.companions(outputs):
            self._companions = {name for own in wanted.values() for name in own}
            for failure in write_companions(session, self.folder, wanted, self.names):
                self.failures.append(failure)
                outputs.pop(failure.id, None)
        if outputs:
            self.folder.remove(rewriter.stale_names)
            for name, content in rewriter.write_manifest(outputs).items():
                self.folder.write(name, content, (self._manifest_path, ""))

    def _write_failures(self, failures: Sequence[Failure]) -> Path | None:
        """If the usual name is another job's or the user's, this job's list has a longer one."""
        if self._only_name or self.is_retry:
            return None
        names = [FAILURES_NAME, f"failures-{self.folder.id[:8]}.csv"]
        self.folder.remove(names := [name for name in names if name not in self._manifests])
        for name in (x for x in names if failures and not (self.folder.root / x).exists()):
            with suppress(DsenseError):  # another job took the name just now
                self.folder.write(name, failures_text(self.corpus, failures))
                return self.folder.root / name
        return None

    def _orphans(self, failed: set[str]) -> list[str]:
        """This job's outputs whose inputs are gone. A recording that failed is not gone."""
        folder, source = self.folder, f"{self.corpus.source.resolve()}"

        def is_own_of_first_release(entry: Entry) -> bool:
            if entry.job or not entry.origin:
                return False
            path = entry.origin[0]
            return path == self._manifest_path or (path.startswith(f"{source}/") and is_gone(path))

        def is_unused(entry: Entry) -> bool:
            is_own_output = bool(entry.origin) and folder.is_own(entry)
            return is_own_output and all(map(is_gone, entry.shared_with))

        if self.is_retry or self._only_name or self._has_unread_rows:
            return []
        current = {*self.names.values(), *self._manifests, *self._companions}
        folder.adopt(folder.names(is_own_of_first_release, without=current))
        folder.stop_sharing(source, without=current)
        names = folder.names(is_unused, without=current)
        return [name for name in names if failed.isdisjoint(_possible_ids(name))]

    def _notes(
        self, failed: Iterable[str], clipped: dict[str, int], orphans: list[str], pruned: list[str]
    ) -> Iterator[str]:
        warnings, root = [each.warnings for each in self._written.values()], self.folder.root
        yield from correction_notes(pair for each in warnings for pair in each.corrections)
        for audio in (each for each in self._audio.values() if not each.n_samples):
            yield f"{audio}: empty; it holds no samples, and nor does its output."
        if partial := sum(bool(each.failures) for each in warnings):
            yield f"Made {counted(partial, 'file')} from only the members that worked."
        if self.is_retry and warnings:
            yield "Repeat the first command to add these to its manifest and clear its failures."
        if stale := [id for id in failed if id in self.names and (root / self.names[id]).exists()]:
            yield f"{counted(len(stale), 'failed item')} kept an old output, such as {min(stale)}."
        if clipped:
            yield (
                f"{counted(sum(clipped.values()), 'sample')} in {counted(len(clipped), 'file')} "
                f"clipped at full scale, most in {max(clipped, key=clipped.__getitem__)}."
            )
        if pruned:
            yield f"Deleted {counted(len(pruned), 'output')} whose input is gone: {_some(pruned)}."
        if orphans:
            yield (
                f"Kept {counted(len(orphans), 'output')} whose input is gone: {_some(orphans)}. "
                f"--prune deletes such outputs, unless they were changed."
            )


def _possible_ids(name: str) -> list[str]:
    """The ids that an output or its companion may belong to, and the folders that it is in."""
    name = re.sub(rf"^{re.escape(ALIGNED)}/[^/]+/(.*)\.\w+$", r"\1", name)
    folders = [name[: slash.end()] for slash in re.finditer("/", name)]
    return [name, bare_id(name), bare_id(bare_id(name)), *folders]


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
