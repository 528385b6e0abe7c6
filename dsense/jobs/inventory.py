"""A first look at each input shard, which decodes no audio and keeps nothing of single records."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from dsense.corpus.conditions import Condition, ConditionError
from dsense.corpus.selection import Amount, meets, row_of
from dsense.corpus.sharded import recording_of
from dsense.corpus.shards.base import Shard
from dsense.corpus.shards.layout import Layout
from dsense.corpus.shards.writing import portable
from dsense.errors import Failure
from dsense.fs.content import digest, file_digest
from dsense.fs.journal import Journal
from dsense.fs.packed import packing_stamp
from dsense.fs.paths import is_remote
from dsense.jobs.session import Home, Session

_VERSION = 1  # raise it whenever a shard gives other records


@dataclass
class Inventory:
    """`digest` names the shard's content. The rest is empty unless it was asked for.

    `layout` is that of its records once they are portable. `columns` has what a condition can
    name, and `kept` and `dropped` are the condition's result.
    """

    digest: str
    layout: Layout = field(default_factory=Layout)
    columns: dict[str, None] = field(default_factory=dict)
    kept: Amount = field(default_factory=Amount)
    dropped: Amount = field(default_factory=Amount)
    has_damage: bool = False

    def as_json(self) -> list[Any]:
        amounts = (list(vars(each).values()) for each in (self.kept, self.dropped))
        return [self.digest, self.layout.as_json(), self.columns, *amounts, self.has_damage]

    @classmethod
    def from_json(cls, values: list[Any]) -> "Inventory":
        content, layout, columns, kept, dropped, has_damage = values
        amounts = Amount(*kept), Amount(*dropped)
        return cls(content, Layout.from_json(*layout), columns, *amounts, has_damage)


def inventories(
    session: Session,
    home: Home,
    shards: Iterable[Shard],
    condition: Condition | None,
    *,
    with_layout: bool,
) -> dict[Shard, Inventory | Exception]:
    """Made on the workers, unless `home` remembers one and the shard is untouched since."""
    journal, asked = (
        Journal(home.state / "shards.jsonl"),
        [condition and condition.text, with_layout],
    )
    keys = {shard: digest(_VERSION, shard.stamp(), asked) for shard in shards}
    known = {shard: journal.find(str(shard.path), key) for shard, key in keys.items()}
    found: dict[Shard, Any] = {shard: Inventory.from_json(x) for shard, x in known.items() if x}
    due, lines = [shard for shard in keys if shard not in found], []
    try:
        for shard, made in session.map_tasks("Checking shards", _take, due, condition, with_layout):
            if isinstance(made, ConditionError):
                raise made
            found[shard] = made
            if isinstance(made, Inventory):
                lines.append([str(shard.path), keys[shard], *made.as_json()])
    finally:
        if lines:
            journal.compact()
            journal.add(lines)
    return {shard: found[shard] for shard in keys}


def _take(shard: Shard, condition: Condition | None, with_layout: bool) -> Inventory:
    """An object store's ETag already names the content, which saves reading it."""
    stamps = [packing_stamp(path) for path in shard.files]
    contents = stamps if is_remote(shard.path) else list(map(file_digest, shard.files))
    inventory = Inventory(digest(_VERSION, contents))
    for record in shard.records() if condition or with_layout else ():
        if isinstance(record, Failure):
            inventory.has_damage = True
            continue
        if with_layout:
            new = portable(record)
            inventory.layout.add(new.sounds, {**new.labels, **dict.fromkeys(new.blobs, b"")})
        if condition:
            inventory.columns |= dict.fromkeys(row_of(recording := recording_of(shard, record)))
            if meets(recording, condition):
                inventory.kept += Amount.of([recording])
            else:
                inventory.dropped += Amount.of([recording])
    return inventory
