"""Common Voice's TSV files. Their clips are in the folder clips/ beside them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from dsense.audio.locations import Location
from dsense.corpus.base import Companion, Corpus, CorpusFormat, Enhanced, Recording
from dsense.corpus.file_kinds import LINK_SUFFIX
from dsense.corpus.folders import bare_id, composed, has_audio_suffix, ids_of, left_out
from dsense.corpus.manifests import Entry, EntryError, likeliest_base, locate, parse_entries, unique
from dsense.corpus.rows import RepeatingFormat, Row
from dsense.errors import DsenseError
from dsense.fs.tables import NoHeaderError, Table, TableFile, find_header, joined_tables
from dsense.fs.texts import read_text

_HEADERS = [("path", "sentence"), ("path", "client_id")]
_CLIPS = "clips/"


class CommonVoice(RepeatingFormat):
    """One TSV file. Every id starts with clips/, so that the outputs are in clips/ too."""

    _tables: list[Table]
    _ids: dict[str, str]  # by path cell

    def recognises(self) -> bool:
        own = [("id", side) for side in self.source.sides]  # the columns of dsense's own manifest
        start = self.source.lines.start
        header = None if self.source.json else find_header(start, [*own, *_HEADERS])
        return header is not None and not any(set(each) <= set(header.names) for each in own)

    def rows(self) -> Iterator[Row]:
        self.manifest_names = [self.path.name]
        self._file = file = TableFile(self.path, self.source.lines, _HEADERS)
        bases = [self.path.parent / _CLIPS, self.path.parent]
        self._base = likeliest_base(bases, (_file(cell) for cell, *_ in file.rows_by("path")))
        return ((_group(cell), number, raw) for cell, number, raw in file.rows_by("path"))

    def context(self) -> object:
        return self._file.layout, str(self._base)

    def corpus_of(self, rows: Iterable[Row]) -> Corpus:
        table = self._file.table(row[1:] for row in rows)
        names = {row["path"]: _clip_name(_file(row["path"])) for row in table.rows.values()}
        ids = ids_of(filter(None, names.values()))
        self._ids = {path: _CLIPS + ids[name] for path, name in names.items() if name}
        found, rejected = parse_entries(self.path, table.rows, self._recording, id_key="")
        recordings, repeated = unique(self.path, found, may_repeat=found)
        self._tables = [replace(table, rows={key: table.rows[key] for key in found})]
        return Corpus(self.path, recordings, table.damaged + rejected + repeated)

    def companions(self, outputs: Mapping[str, Enhanced]) -> dict[str, dict[str, Companion]]:
        """torchaudio adds .mp3 to any other path, so each output gets that name as well.

        Its decoders tell a file's format by the content.
        """
        ids = {id for cell, id in self._ids.items() if _file(cell).endswith(LINK_SUFFIX)}
        return {id: {x.name + LINK_SUFFIX: x} for id, x in outputs.items() if id in ids}

    def new_entries(self, outputs: Mapping[str, Enhanced]) -> dict[str, Any]:
        [table] = self._tables
        return {x: (table.raw_rows[x], new) for x, new in self._changes(table, outputs).items()}

    def content_of(self, entries: Mapping[str, Any]) -> bytes:
        table = Table(self._file, {}, {x: raw for x, (raw, _) in entries.items()}, [])
        return table.rewritten({x: new for x, (_, new) in entries.items()})

    def joined(self, contents: Callable[[], Iterable[bytes]]) -> Iterable[bytes]:
        return joined_tables(self.path.name, contents, self._file.dialect)

    def _changes(self, table: Table, outputs: Mapping[str, Enhanced]) -> dict[str, dict[str, str]]:
        found = {x: outputs.get(self._ids.get(table.rows[x]["path"], "")) for x in table.rows}
        return {key: {"path": x.name.removeprefix(_CLIPS)} for key, x in found.items() if x}

    def _recording(self, cells: Entry) -> Recording:
        if (path := cells["path"]) not in self._ids:
            raise EntryError("the path cell is empty. Fill it in.")
        location = Location(locate(_file(path), self._base))
        return Recording(self._ids[path], location, None, _columns(cells))


class CommonVoiceFolder(CommonVoice):
    """A folder with clips/ and TSV files. All its audio counts, whether a file lists it or not."""

    def recognises(self) -> bool:
        if self.source.is_file or not (self.path / _CLIPS).is_dir():
            return False
        self._tables, self._notes = [], list[str]()
        for path in sorted(x for x in self.path.iterdir() if x.name.endswith((".tsv", ".tsv.gz"))):
            self._add_table(path)
        return bool(self._tables)

    partitions = CorpusFormat.partitions  # one, because the tables are matched to the folder
    join_manifest = CorpusFormat.join_manifest

    def read(self) -> Corpus:
        folder, self._ids = self.source.folder, {}
        self.manifest_names = [table.path.name for table in self._tables]
        ids = {composed(name): id for name, id in folder.ids_by_name.items()}
        columns, absent = dict[str, dict[str, str]](), set[str]()
        for cells in (cells for table in self._tables for cells in table.rows.values()):
            if id := ids.get(composed(_CLIPS + _clip_name(_file(cells["path"])))):
                self._ids[cells["path"]] = id
                columns.setdefault(id, _columns(cells))
            else:
                absent.add(cells["path"])
        why = "The TSV files list them, but clips/ does not have them."
        return Corpus(
            self.path,
            [
                Recording(id, Location(x), None, columns.get(id, {}))
                for id, x in folder.files.items()
            ],
            folder.rejected + [each for table in self._tables for each in table.damaged],
            other_files=[table.path for table in self._tables],
            notes=[*folder.notes, *self._notes, *left_out(self.path, absent, "clip", why)],
        )

    def write_manifest(self, outputs: Mapping[str, Enhanced]) -> dict[str, bytes]:
        return {x.path.name: x.rewritten(self._changes(x, outputs)) for x in self._tables}

    def _add_table(self, path: Path) -> None:
        try:
            with suppress(NoHeaderError):  # such as reported.tsv, which names no clips
                self._tables.append(Table.parse(path, read_text(path, self._notes), _HEADERS))
        except DsenseError as error:
            self._notes.append(f"Left out {error}")


def _columns(cells: Entry) -> dict[str, str]:
    columns = {"speaker": cells.get("client_id", ""), "text": cells.get("sentence", "")} | cells
    return {name: cell for name, cell in columns.items() if name != "path"}


def _group(cell: str) -> str:
    """The clip's name without any audio suffix, since `ids_of` compares names that way."""
    name = _clip_name(cell)
    while has_audio_suffix(name):
        name = bare_id(name)
    return name


def _file(cell: str) -> str:
    """The first releases of Common Voice list their clips without the suffix."""
    return f"{cell}.mp3" if cell and not has_audio_suffix(cell) else cell


def _clip_name(cell: str) -> str:
    path = PurePosixPath(cell.replace("\\", "/"))
    is_plain = path.parts and not path.is_absolute() and ".." not in path.parts
    return path.as_posix().removeprefix(_CLIPS) if is_plain else path.name
