"""Enhancing a corpus into a folder of audio files, one partition after another.

The job goes through the partitions twice: to refuse whatever would destroy a file, and then to do
the work. It holds only a few at a time, and leaves out those that have a valid receipt.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from dsense.corpus.base import Corpus
from dsense.corpus.listing import Listing
from dsense.corpus.spreadsheet import as_retry
from dsense.enhancers.folder import MemberFile
from dsense.fs.paths import remove
from dsense.fs.record import OutputFolder
from dsense.inference.add_back import AddBack
from dsense.jobs.adopting import adopt_after_move, adopt_manifests, votes_on_moves
from dsense.jobs.export import Export
from dsense.jobs.gathering import Gathering
from dsense.jobs.naming import Claims
from dsense.jobs.partition_outputs import Destination, PartitionOutputs
from dsense.jobs.receipts import stamps_of_audio
from dsense.jobs.rendering import Part, Rendered, Task, prepare_batch, render, render_part
from dsense.jobs.session import Session
from dsense.model import Model
from dsense.outcome import Outcome

_TASKS_PER_THREAD = 4
_MOST_HELD = 8  # partitions, from the first pass to the second. The rest are planned again.


class _Load(NamedTuple):
    """A partition's tasks, their seconds of audio, and the most in one that has several blocks."""

    n_tasks: int
    seconds: float
    longest_seconds: float

    @classmethod
    def of(cls, due: Mapping[str, Task]) -> "_Load":
        longest = max((x.seconds for x in due.values() if len(x.blocks) > 1), default=0)
        return cls(len(due), sum(task.seconds for task in due.values()), longest)


class Enhancement:
    """One job that writes enhanced audio. Call `plan` and then `finish`, while the folder is
    `writing`. `only_name` is the user's name for a single output file.

    For a corpus of one partition, making the job already refuses any name that would destroy a
    file. Its `corpus`, `names`, `member_files` and the tasks that are `due` are then at hand.
    """

    def __init__(
        self,
        corpus: Corpus | Listing,
        folder: OutputFolder,
        only_name: str | None = None,
        export: Export | None = None,
    ) -> None:
        listing = Listing.of(corpus)
        # The folder's own list of failures stands for the job that wrote it.
        own_list = listing.source.parent.resolve() == folder.root.resolve()
        entry = folder.entry(listing.source.name) if own_list else None
        self.is_retry = bool(entry and not entry.origin and listing.source.match("failures*.csv"))
        if entry and self.is_retry:
            folder.job, listing = list(entry.job or folder.job), listing.changed(as_retry)
        self.listing, self.folder, self.corpus = listing, folder, listing.first
        self._destination = Destination(folder, export or Export(), only_name, self.is_retry)
        self._gathering = Gathering(listing, self._destination)
        self._held, self._stamps = dict[int, PartitionOutputs](), dict[int, dict[str, str] | None]()
        folder.inputs += self._gathering.inputs()
        if len(listing.partitions) == 1:
            self._held[0] = self._only = PartitionOutputs(self.corpus, self._destination)
            self._claims().add(self._only.names).refuse_collisions()
            folder.check(self._only.manifest.names)

    @property
    def names(self) -> Mapping[str, str]:
        return self._only.names

    @property
    def member_files(self) -> defaultdict[str, dict[str, MemberFile]]:
        return self._only.member_files

    @property
    def due(self) -> dict[str, Task]:
        return self._only.due

    @due.setter
    def due(self, tasks: dict[str, Task]) -> None:
        self._only.due = tasks

    def plan(self, session: Session, model: Model, add_back: AddBack) -> None:
        """Decode the inputs, refuse what would destroy a file, and find what is due."""
        folder, gathering = self.folder, self._gathering
        self._model, self._add_back = model, add_back
        session.require_visible(folder.state / "lock")
        numbers = gathering.skip_unchanged(session, [model.recipe(), add_back.key])
        self._loads = dict[int, _Load]()
        if gathering.is_unchanged:
            return
        claims, votes, contested = self._claims(), Counter[tuple[str, ...]](), list[int]()
        for names, cut_ids in gathering.skipped_names():
            claims.add(names, cut_ids)
        for number in session.one_by_one("Checking files", numbers):
            outputs = self._planned(session, number)
            claims.add(outputs.names, outputs.cut_ids)
            if any(map(folder.has_others, outputs.plans)):  # it may be ours, from before a move
                votes.update(votes_on_moves(folder, outputs.plans))
                contested.append(number)
                self._let_go(number)
            else:
                self._size(session, number)
        claims.refuse_collisions()
        manifest = gathering.manifest
        folder.check(manifest.names)
        adopt_after_move(folder, votes, claims.covers)
        adopt_manifests(folder, manifest.names, claims.covers)
        folder.require_free(manifest.names, manifest.origin)
        for number in session.one_by_one("Checking outputs", contested):
            if number not in self._held:
                self._planned(session, number)
            self._size(session, number)

    def publish(self, results: Sequence[tuple[Task, Rendered | Exception]]) -> None:
        """Put finished drafts in place."""
        for outputs in self._held.values():
            if own := [each for each in results if each[0].id in outputs.due]:
                outputs.publish(own)

    def finish(self, session: Session, stored: Outcome | None = None, *, prune: bool) -> Outcome:
        """Make what is still due, and write the lists. `stored` is how filling a store went.

        `prune` deletes this job's earlier outputs whose inputs are gone.
        """
        self._loads |= {number: _Load.of(each.due) for number, each in self._held.items()}
        parts = self._render_long_files(session)
        tasks = self._tasks(session, parts)
        if first := next(tasks, None):  # otherwise no workers need to start
            for batch in session.map_batches(
                "Enhancing",
                render,
                itertools.chain([first], tasks),
                self._model,
                count=max(sum(each.n_tasks for each in self._loads.values()), 1),
                seconds=lambda task: task.seconds,
                prepare=prepare_batch,
            ):
                self.publish(batch)
                for part in (x for task, _ in batch for x in task.parts):
                    remove(part.path)  # not on the worker, whose task may have to be repeated
        self._gather(session)
        return self._gathering.outcome(stored, prune=prune)

    def _claims(self) -> Claims:
        return Claims(self.folder.root, self._gathering.manifest.names)

    def _planned(self, session: Session, number: int) -> PartitionOutputs:
        """Read a partition, plan it, and hold it."""
        partition = self.listing.partitions[number]
        if number not in self._held:
            self._held[number] = PartitionOutputs(partition.read(), self._destination)
        outputs, has_receipts = self._held[number], self._gathering.has_receipts
        self._stamps[number] = _watched(outputs) if has_receipts and partition.key else None
        outputs.plan(session, self._model, self._add_back)
        if has_receipts:
            session.forget()
        return outputs

    def _size(self, session: Session, number: int) -> None:
        (outputs := self._held[number]).find_due()
        self._loads[number] = _Load.of(outputs.due)
        if outputs.due or not self._gathering.has_receipts:
            self._let_go(number)
        else:  # at once, or it would have to be planned again
            self._hand_in(session, number)

    def _let_go(self, number: int) -> None:
        if len(self._held) > _MOST_HELD:
            del self._held[number], self._stamps[number]

    def _ready(self, session: Session, number: int) -> PartitionOutputs:
        if number not in self._held:
            self._planned(session, number).find_due()
        return self._held[number]

    def _render_long_files(self, session: Session) -> dict[str, list[Part]]:
        """A recording that is too much of the job for one worker has a task for each block."""
        parts, loads = defaultdict[str, list[Part]](list), self._loads
        if not any(each.longest_seconds for each in loads.values()) or session.n_threads < 2:
            return parts
        share = sum(x.seconds for x in loads.values()) / (_TASKS_PER_THREAD * session.n_threads)
        with_long = [self._ready(session, n) for n, x in loads.items() if x.longest_seconds > share]
        due = (task for each in with_long for task in each.due.values())
        pieces = [x for y in due if len(y.blocks) > 1 and y.seconds > share for x in y.by_block()]
        title = "Enhancing long files"
        for task, part in session.map_tasks(title, render_part, pieces, self._model):
            if isinstance(part, Part):
                parts[task.id].append(part)
            else:
                self.publish([(task, part)])
        return parts

    def _tasks(self, session: Session, parts: Mapping[str, list[Part]]) -> Iterator[Task]:
        """A partition is planned when the workers are about to need it, so they do not wait."""
        for number in sorted(self._loads, key=lambda number: number not in self._held):
            with session.within_step():
                if self._gathering.has_receipts:  # a lone partition is finished last, in view
                    self._gather(session)
                if self._gathering.has(number):
                    continue
                due = self._ready(session, number).due
            for id in parts.keys() & due.keys():
                due[id] = replace(due[id], blocks=[], stored={}, parts=sorted(parts[id]))
            yield from sorted(due.values(), key=lambda task: task.id not in parts)

    def _gather(self, session: Session) -> None:
        """Finish the partitions that have no tasks left."""
        for number in [number for number, each in self._held.items() if not each.due]:
            self._hand_in(session, number)

    def _hand_in(self, session: Session, number: int) -> None:
        self._gathering.add(session, number, self._held.pop(number), self._stamps.pop(number))
        if self._gathering.has_receipts:
            session.forget()


def _watched(outputs: PartitionOutputs) -> dict[str, str] | None:
    """The stamps of the files on which its outputs and its part of the manifest depend."""
    corpus, manifests = outputs.corpus, outputs.manifest.all_names  # its key covers those
    labels = [path for path in corpus.other_files if path.name not in manifests]
    consulted = corpus.rewriter.consulted() if corpus.rewriter else ()
    return stamps_of_audio([each.noisy for each in corpus.recordings], *labels, *consulted)
