"""Planning the shards that `enhance` writes: the records, the fields and the key of each."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import astuple, replace
from typing import NamedTuple

from dsense.audio.files import AudioFile
from dsense.audio.locations import Location
from dsense.corpus.base import Corpus, Recording
from dsense.corpus.cells import label_names, numeric_columns
from dsense.corpus.conditions import Condition
from dsense.corpus.parts import SOURCE_COLUMNS, with_length
from dsense.corpus.selection import Amount, nothing_selected, selection_note
from dsense.corpus.shards.base import Record
from dsense.corpus.shards.layout import Layout
from dsense.corpus.shards.parquet_writer import ParquetWriter
from dsense.corpus.shards.shar_writer import SharWriter
from dsense.corpus.shards.tar_writer import TarWriter
from dsense.corpus.shards.writing import MAIN_SOUND, ShardWriter, portable
from dsense.corpus.spreadsheet import user_columns
from dsense.errors import Failure
from dsense.fs.content import digest
from dsense.fs.drafts import Plan
from dsense.inference.add_back import AddBack
from dsense.jobs.export import Export
from dsense.jobs.inputs import has_folder_members, member_files
from dsense.jobs.inventory import Inventory, inventories
from dsense.jobs.pack_groups import Batch, batches_of_files, batches_of_shards
from dsense.jobs.pack_work import Settings, ShardTask
from dsense.jobs.rendering import VERSION
from dsense.jobs.session import Home, Session
from dsense.model import Model

WRITERS: dict[str, type[ShardWriter]] = {
    "tar": TarWriter,
    "parquet": ParquetWriter,
    "shar": SharWriter,
}
_PACKING_VERSION = 2  # raise it whenever the same outputs make another shard


class ShardPlan(NamedTuple):
    """The batches of the `tasks` have no rows left if nothing of them is wanted.

    `spared` names the files of the shards whose input could not be read.
    """

    tasks: list[ShardTask]
    settings: Settings
    failures: list[Failure]
    spared: list[str]
    dropped: Amount
    notes: list[str]


class ShardPlanner:
    """For shards of one `kind`, or by default of each input shard's own.

    `where` is applied here only if the corpus's records are not listed.
    """

    def __init__(self, corpus: Corpus, kind: str | None, export: Export, where: str | None) -> None:
        self.corpus, self.kind, self._export = corpus, kind, export
        self._condition = None if corpus.recordings or where is None else Condition.parse(where)
        self._batches = batches_of_shards(corpus)
        self._loose = [side for each in corpus.recordings for side in _loose_sides(each)]
        self._labels = corpus.rewriter.labels() if corpus.rewriter else {}
        kinds = {each.shard.kind for each in self._batches if each.shard}
        self._keeps_form = kind is None or (kinds == {kind} and not self._loose)
        self.kinds = {kind} if kind else kinds

    def first_names(self) -> list[str]:
        """Of the outputs, those that are known before anything is read."""
        return [name for x in self._batches for name in self._writer(x, Layout()).names(x.stem)]

    def plan(
        self,
        session: Session,
        home: Home,
        model: Model,
        add_back: AddBack,
        held: Mapping[str, Sequence[str] | None],
    ) -> ShardPlan:
        """`held` is as for `batches_of_files`."""
        corpus, failures, spared = self.corpus, list(self.corpus.rejected), list[str]()
        adds_fields = not self._keeps_form or self._export.split or bool(corpus.recordings)
        with_layout = adds_fields and self.kinds != {"tar"}
        shards = (each.shard for each in self._batches if each.shard and each.rows != [])
        taken = inventories(session, home, shards, self._condition, with_layout=with_layout)
        found = {shard: each for shard, each in taken.items() if isinstance(each, Inventory)}
        dropped, notes = self._selection(found.values())
        audio, unreadable = self._decoded(session, home, model)
        self._files = member_files(session, corpus, model.pipeline, home)
        numeric = numeric_columns(corpus.recordings + corpus.dropped)
        layout = self._layout(found.values(), numeric) if with_layout else Layout()
        settings = Settings(model, add_back, self._export, self._condition, numeric, home.scratch)
        shared = digest(
            *(VERSION, _PACKING_VERSION, model.recipe(), add_back.key, self._export.key()),
            *(self.kind and not self._keeps_form, layout.as_json(), sorted(numeric)),
            self._condition and self._condition.text,
        )
        rows = [each for each in corpus.recordings if each.id not in unreadable]
        seconds = {each.id: audio[each.noisy].seconds for each in rows if not each.noisy.inside}
        tasks = []
        for batch in (*self._batches, *batches_of_files(corpus, seconds, held)):
            writer = self._writer(batch, layout)
            if batch.shard and isinstance(error := taken.get(batch.shard), Exception):
                failures.append(Failure.of(batch.shard.path.name, error))
                spared += writer.names(batch.stem)
                continue
            inventory = found.get(batch.shard) if batch.shard else None
            if batch.rows:
                batch = replace(batch, rows=[x for x in batch.rows if x.id not in unreadable])
            elif (
                inventory
                and self._condition
                and not (inventory.kept.n_files or inventory.has_damage)
            ):
                batch = replace(batch, rows=[])
            tasks.append(self._task(batch, writer, inventory, audio, shared))
        return ShardPlan(tasks, settings, [*failures, *unreadable.values()], spared, dropped, notes)

    def _writer(self, batch: Batch, layout: Layout) -> ShardWriter:
        kind = self.kind or (batch.shard.kind if batch.shard else "")
        return WRITERS[kind](
            batch.shard if self._keeps_form else None, layout, self._export.rate_hz
        )

    def _selection(self, found: Collection[Inventory]) -> tuple[Amount, list[str]]:
        """What the condition dropped. A bad one is refused here, before any output has changed."""
        if not (self._condition and found):
            return Amount.of(self.corpus.dropped), []
        self._condition.check_columns({name: None for each in found for name in each.columns})
        kept = sum((each.kept for each in found), Amount())
        dropped = sum((each.dropped for each in found), Amount())
        if not kept.n_files:
            raise nothing_selected(self.corpus.source, self._condition.text)
        return dropped, [selection_note(self.corpus.source, kept, dropped)]

    def _decoded(
        self, session: Session, home: Home, model: Model
    ) -> tuple[dict[Location, AudioFile], dict[str, Failure]]:
        """The audio outside the batches' shards, and by id, the recordings that lack theirs."""
        compared = self.corpus.recordings if has_folder_members(model.pipeline) else []
        session.probe([*self._loose, *(each.noisy for each in compared)], home)
        audio, unreadable = dict[Location, AudioFile](), dict[str, Failure]()
        for each in self.corpus.recordings:
            try:
                audio |= {x: session.audio(x, allow_empty=True) for x in _loose_sides(each)}
            except Exception as error:
                unreadable[each.id] = Failure.of(each.id, error)
        return audio, unreadable

    def _layout(self, found: Iterable[Inventory], numeric: Mapping[str, float]) -> Layout:
        """The outputs' fields. If shards keep their form, only the new or changed ones."""
        own, added, recordings = Layout([MAIN_SOUND]), Layout(), self.corpus.recordings
        for each in found:
            own.merge(each.layout)
        for labelled in (x for x in recordings if x.id in self._labels):
            own.add([], portable(Record(labelled.id, {}, self._labels[labelled.id])).labels)
        known = label_names(own.types)
        columns = {name: None for each in recordings for name in user_columns(each.columns)}
        for column in columns:  # a cell may replace a label, which then needs room for it
            name, cell = known.get(column, column), numeric.get(column, "")
            type = str(own.types.get(name, "null"))
            if type == "null" or (type == "int64" and isinstance(cell, float)):
                added.add([], {name: cell})
        if self._loose:
            has_clean = any(each.clean in _loose_sides(each) for each in recordings)
            added.add(["clean"] if has_clean else [], {"id": ""})
        if self._export.split or any(each.noisy.span for each in recordings):
            lengths = with_length(dict.fromkeys(own.types | added.types), 1, 1).items()
            added.add([], {name: value for name, value in lengths if isinstance(value, float)})
            if str(own.types.get("id")) == "int64":
                added.add([], {"id": ""})
        if self._export.split or not self._keeps_form:
            added.add([], {"duration": 0.0})
        if self._export.split:
            for layout in own, added:
                clashing = [name for name in SOURCE_COLUMNS if name in layout.types]
                added.types |= {f"original_{name}": layout.types.pop(name) for name in clashing}
            added.add([], {name: kind() for name, kind in SOURCE_COLUMNS.items()})
        if self._keeps_form:
            return added
        own.merge(added)
        return own

    def _task(
        self,
        batch: Batch,
        writer: ShardWriter,
        inventory: Inventory | None,
        audio: Mapping[Location, AudioFile],
        shared_key: str,
    ) -> ShardTask:
        rows, described = batch.rows or (), []
        own = {side: audio[side] for each in rows for side in _loose_sides(each)}
        files = {each.id: self._files[each.id] for each in rows if each.id in self._files}
        labels = {each.id: self._labels[each.id] for each in rows if each.id in self._labels}
        for each in rows:
            noisy, made = each.noisy, [x.digest for x in files.get(each.id, {}).values()]
            loose = [(own[side].digest, own[side].format_key) for side in _loose_sides(each)]
            place = noisy.path.name, noisy.inside, noisy.span and astuple(noisy.span)
            described.append(digest(each.id, place, dict(each.columns), loose, made))
        content = digest(inventory and inventory.digest, described, labels)
        # Rows are the manifest's choice, so another manifest's shard is not the same output.
        source = batch.shard.path if batch.shard and self.corpus.shards else self.corpus.source
        plan = Plan(digest(shared_key, content), (str(source.resolve()), content))
        return ShardTask(batch, writer, plan, own, files, labels)


def _loose_sides(recording: Recording) -> list[Location]:
    """Those that are not in the record that holds its noisy side."""

    def record(side: Location) -> object:
        return side.path, side.inside.partition(".")[0]

    sides = filter(None, (recording.noisy, recording.clean))
    return [x for x in sides if not (x.inside and record(x) == record(recording.noisy))]
