"""The blocks that a job brings to a store, and the rows that they get there.

They come by partition, in the corpus's order, and are needed by page, in the store's. In between
they wait on the disk, but for the latest partition.
"""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from dsense.audio.blocks import Audio, Block
from dsense.audio.files import AudioFile
from dsense.errors import DsenseError
from dsense.fs.packed import PackedFile
from dsense.fs.paths import path_near
from dsense.fs.spill import Spill, chunks
from dsense.inference.cache import BlockInfo
from dsense.inference.members import ChannelBlock
from dsense.store import layout

_values_of = attrgetter(*(each.name for each in fields(BlockInfo)))


class Arrival(NamedTuple):
    """`seconds` is the length of the whole recording."""

    info: BlockInfo
    audio: ChannelBlock
    seconds: float


class Arrivals:
    """`add` each partition, `place` each page, note what is `dropped`, and `append` the rest.

    `dropped` has the ids of the recordings that have failed. Their blocks are left out.
    URLs below the `bases` take their options.
    """

    def __init__(self, source: Path, bases: Sequence[Path]) -> None:
        self.source, self._parts, self._latest = source, list[int](), dict[str, Arrival]()
        self._infos, self._audio, self._rows = Spill(), Spill(), Spill()  # by label
        self._by_part, self._by_page = Spill(), Spill()
        self.dropped, self._has_spilled = set[str](), False
        self._bases, self._packed_types = bases, dict[str, Any]()

    def __iter__(self) -> Iterator[tuple[str, str, float]]:
        """As `of_part`, for every partition."""
        return itertools.chain.from_iterable(map(self.of_part, self._parts))

    def __bool__(self) -> bool:
        """Whether any block is left."""
        return any(id not in self.dropped for _, id, _ in self)

    def add(self, part: int, arrivals: Sequence[Arrival]) -> None:
        latest = [(label.encode(), each) for label, each in self._latest.items()]
        self._infos.add((key, json.dumps(_values_of(each.info))) for key, each in latest)
        self._audio.add((key, self._block_as_text(each.audio)) for key, each in latest)
        self._latest, self._has_spilled = {}, self._has_spilled or bool(latest)
        for each in arrivals:
            if other := self._info(each.info.label):
                self.refuse_shared_label(other, each.info)
            self._latest[each.info.label] = each
        listed = [(x.info.label, x.info.recording, x.seconds) for x in arrivals]
        self._by_part.add([(b"%d" % part, json.dumps(listed))])
        self._parts.append(part)

    def refuse_shared_label(self, one: BlockInfo, other: BlockInfo) -> NoReturn:
        raise DsenseError(
            f"{self.source}: {one.recording} and {other.recording} would both have a block named "
            f"{one.label}. Rename one."
        )

    def place(self, rows: range, labels: Iterable[str]) -> dict[int, BlockInfo]:
        """Give the blocks that a page already has their rows, and return them."""
        pairs = zip(rows, map(self._info, labels), strict=False)
        found = {row: info for row, info in pairs if info}
        self._assign((row, info.label, info.recording) for row, info in found.items())
        return found

    def append(self, n_rows: int) -> int:
        """Give the new blocks the rows after the first `n_rows`. Returns the new total."""
        kept = ((label, id) for label, id, _ in self if id not in self.dropped)
        rows = itertools.count(n_rows)
        self._assign((next(rows), *x) for x in kept if not self._rows.values(x[0].encode()))
        return next(rows)

    def labels(self, page: range) -> dict[int, str]:
        """By row."""
        found = (x for text in self._by_page.values(b"%d" % page.start) for x in json.loads(text))
        return {row: label for row, label, id in found if id not in self.dropped}

    def infos(self, page: range) -> dict[int, BlockInfo]:
        """By row."""
        return {row: x for row, label in self.labels(page).items() if (x := self._info(label))}

    def audio(self, label: str) -> ChannelBlock:
        if label in self._latest:
            return self._latest[label].audio
        noisy, index, channel, clean = json.loads(self._audio.values(label.encode())[0])
        return ChannelBlock(Block(self._file(*noisy), index), channel, clean and self._file(*clean))

    def of_part(self, part: int) -> list[tuple[str, str, float]]:
        """Each block's label, its recording, and that recording's seconds."""
        return [x for text in self._by_part.values(b"%d" % part) for x in json.loads(text)]

    def row(self, label: str) -> int:
        return self._rows.values(label.encode())[0]

    def _info(self, label: str) -> BlockInfo | None:
        if label in self._latest:
            return self._latest[label].info
        found = self._infos.values(label.encode()) if self._has_spilled else ()
        return BlockInfo(*json.loads(found[0])) if found else None

    def _block_as_text(self, block: ChannelBlock) -> str:
        assert not block.member_files, "a corpus with them has only one partition"
        noisy, clean = (x and self._file_as_json(x) for x in (block.noisy.audio, block.clean))
        return json.dumps([noisy, block.noisy.index, block.channel, clean])

    def _file_as_json(self, audio: Audio) -> list[Any]:
        assert isinstance(audio, AudioFile)
        if not isinstance(source := audio.path, PackedFile):
            return [audio.as_json(), str(source)]
        self._packed_types[kind := type(source).__name__] = type(source)
        path, *place = vars(source).values()
        return [audio.as_json(), str(path), kind, *place]

    def _file(self, values: list[Any], name: str, kind: str = "", *place: Any) -> AudioFile:
        path = path_near(name, self._bases)
        return AudioFile.from_json(self._packed_types[kind](path, *place) if kind else path, values)

    def _assign(self, places: Iterable[tuple[int, str, str]]) -> None:
        """Each is a row, a label and a recording."""
        for chunk in chunks(places):
            self._rows.add((label.encode(), row) for row, label, _ in chunk)
            pages = defaultdict(list)
            for each in chunk:
                pages[each[0] - each[0] % layout.ROWS_PER_PAGE].append(each)
            self._by_page.add((b"%d" % start, json.dumps(its)) for start, its in pages.items())
