"""Enhancing a corpus into shards: which are due, making them, and reporting on it.

For an INPUT of shards, the command holds an entry for each shard, and none for a record that works.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from dsense.corpus.base import Corpus
from dsense.corpus.shards.shar import SharShard
from dsense.errors import Failure
from dsense.fs.content import digest
from dsense.fs.identity import is_gone
from dsense.fs.record import SHAR_STATE, OutputFolder
from dsense.inference.add_back import AddBack
from dsense.jobs.adopting import adopt_after_move, unused_outputs, votes_on_moves
from dsense.jobs.naming import Claims
from dsense.jobs.pack_plan import ShardPlanner
from dsense.jobs.pack_work import Packed, Settings, ShardTask, pack
from dsense.jobs.session import Session
from dsense.jobs.tally import Tally, orphan_notes, some, write_failures
from dsense.model import Model
from dsense.outcome import Outcome, counted
from dsense.tasks.workers import WorkerDiedError

_MOST_KILLERS = 8  # in one shard. With more, the records are not to blame.


class _Contents(NamedTuple):
    """What the output folder remembers of a shard. Only a shard that is made of files has `ids`."""

    stem: str
    kind: str
    ids: list[str]
    is_empty: bool
    n_recordings: int
    without_speech: list[str]
    failures: list[Sequence[str]]


class Packing:
    """One job that writes shards. Call `plan` and then `finish`, while the folder is `writing`."""

    def __init__(self, planner: ShardPlanner, folder: OutputFolder) -> None:
        self.corpus, self.folder, self._planner = planner.corpus, folder, planner
        self._tally, self._n_reused, self._failures = Tally(), 0, list[Failure]()
        folder.inputs += self.corpus.files()
        folder.check(planner.first_names())

    def plan(self, session: Session, model: Model, add_back: AddBack) -> None:
        """Find what each shard is to hold, and refuse any name that would destroy a file."""
        folder = self.folder
        session.require_visible(folder.state / "lock")
        self._plan = plan = self._planner.plan(session, folder, model, add_back, self._held())
        plans = {name: task.plan for task in plan.tasks for name in task.names}
        owners = {f"{x.batch} ({y})": y for x in plan.tasks for y in x.names}
        Claims(folder.root, []).add(owners).refuse_collisions()
        folder.check(plans)
        adopt_after_move(folder, votes_on_moves(folder, plans), plans.__contains__)

    def finish(self, session: Session, stored: Outcome | None, *, prune: bool) -> Outcome:
        """`stored` is how filling a store went. `prune` deletes outputs whose inputs are gone."""
        folder, plan = self.folder, self._plan
        # What cannot be read is not gone.
        prune, failed = prune and not self.corpus.rejected, {each.id for each in plan.failures}
        tasks, untouched = list[ShardTask](), list[str]()
        for task in plan.tasks:
            keeps_gone = task.batch.gone and not (prune and failed.isdisjoint(task.batch.gone))
            if keeps_gone and (folder.root / task.names[0]).exists():
                untouched.append(task.names[0])
                self._n_reused += len(task.batch.rows or ())
            else:
                tasks.append(task)
        self._make(session, self._due(tasks), plan.settings)

        self._failures += stored.failures if stored else ()
        failures = sorted({*plan.failures, *self._failures, *self._tally.member_failures})
        names = {name for task in plan.tasks for name in task.names}
        orphans = unused_outputs(folder, self.corpus.source, {*names, *plan.spared})
        pruned = folder.remove(orphans) if prune else []
        orphans = sorted(set(orphans).difference(pruned))
        # The list names no audio, because a retry of some records would replace their whole shard.
        listed = write_failures(folder, Corpus(self.corpus.source, []), failures)
        return self._tally.outcome(
            folder.root,
            "recording",
            self._n_reused,
            failures=failures,
            notes=[
                *plan.notes,
                *(stored.notes if stored else ()),
                *self._tally.notes(),
                *self._notes(untouched),
                *orphan_notes(orphans, pruned),
                *(
                    [f"{listed} lists what failed. Repair it, and run this again."]
                    if listed
                    else []
                ),
            ],
            facts={
                **plan.dropped.facts,
                **{"without_input": sorted(orphans + untouched), "pruned": pruned},
            },
        )

    def _held(self) -> dict[str, Sequence[str] | None]:
        """By stem, the ids of the files in the folder's shards. None for another job's shard."""
        held = dict[str, Sequence[str] | None]()
        for name, [[_, *values], *_] in self.folder.contents.entries.items():
            entry = self.folder.entry(name)
            if entry and len(values) == len(_Contents._fields):
                contents = _Contents(*values)
                is_own = self.folder.is_own(entry) or is_gone(entry.origin[0])
                if contents.kind == self._planner.kind:
                    held[contents.stem] = contents.ids if is_own else None
        return held

    def _due(self, tasks: Sequence[ShardTask]) -> list[ShardTask]:
        """Those that are not are counted, with the failures that they had."""
        due_names, changed = self.folder.due({x: task.plan for task in tasks for x in task.names})
        due = []
        for task in tasks:
            known = self.folder.contents.find(task.names[0], task.plan.key)
            contents = _Contents(*known) if known else None
            if errors := [changed[name] for name in task.names if name in changed]:
                self._failures.append(Failure.of(task.batch.stem, errors[0]))
            elif task.batch.rows == []:
                self._publish(task, Packed([], Tally(), [], is_final=True))
            elif contents and (contents.is_empty or due_names.isdisjoint(task.names)):
                self._n_reused += contents.n_recordings
                self._tally.without_speech += contents.without_speech
                self._failures += (Failure(*each) for each in contents.failures)
                if contents.is_empty and not contents.failures:
                    self.folder.remove(task.names)
            else:
                due.append(task)
        return due

    def _make(self, session: Session, tasks: list[ShardTask], settings: Settings) -> None:
        """If workers die under a shard, it is made again without the record that they were on."""
        title = "Enhancing shards"
        while tasks:
            again = []
            for task, result in session.map_tasks(title, pack, tasks, settings):
                if isinstance(result, Packed):
                    self._publish(task, result)
                elif isinstance(result, WorkerDiedError) and (retry := self._retry(task, result)):
                    again.append(retry)
                else:
                    self._failures.append(Failure.of(task.batch.stem, result))
            title, tasks = "Finding what kills workers", again

    def _retry(self, task: ShardTask, error: WorkerDiedError) -> ShardTask | None:
        if not task.trail:
            return replace(task, trail=self.folder.scratch / digest(task.names))
        id = task.trail.read_text(encoding="utf-8") if task.trail.exists() else None
        if id is None or id in task.killers or len(task.killers) >= _MOST_KILLERS:
            return None
        return replace(task, killers={**task.killers, id: error})

    def _publish(self, task: ShardTask, packed: Packed) -> None:
        """A shard with no records is no file. But an older one stays if all its records failed."""
        batch, made = task.batch, packed.tally
        if packed.drafts:
            errors = self.folder.publish(dict(zip(task.names, packed.drafts, strict=True)))
            self._failures += (Failure.of(batch.stem, error) for error in errors.values())
            if errors:
                return
        elif not packed.failures:
            self.folder.remove(task.names)
        self._tally.merge(made)
        self._failures += packed.failures
        contents = _Contents(
            batch.stem,
            self._planner.kind or "",
            [] if batch.shard else [each.id for each in batch.rows or ()],
            not packed.drafts,
            made.n_recordings,
            made.without_speech,
            [(each.id, each.cause) for each in packed.failures],
        )
        line = [task.plan.key if packed.is_final else "", *contents]
        if line not in self.folder.contents.entries.get(task.names[0], [])[:1]:
            self.folder.remember([[task.names[0], *line]])

    def _notes(self, untouched: Sequence[str]) -> Iterator[str]:
        if untouched:
            yield (
                f"Left {counted(len(untouched), 'shard')} unchanged, since some of the files in "
                f"them are gone or unreadable: {some(untouched)}. --prune drops the gone ones."
            )
        if any(isinstance(x, SharShard) and x.has_features for x in self.corpus.shards):
            yield "Left out the field features, because it came from the noisy audio."
        if "shar" in self._planner.kinds and self.folder.state.name != SHAR_STATE:
            yield (
                f"{self.folder.root} has other outputs too, so give lhotse the files as `fields`, "
                f"and not the folder as `in_dir`."
            )
