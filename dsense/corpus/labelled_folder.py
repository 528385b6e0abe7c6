"""Hugging Face's audio folders, where metadata.csv or metadata.jsonl labels the files."""

import posixpath
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from dsense.audio.locations import Location
from dsense.corpus.base import Companion, Corpus, CorpusFormat, Enhanced, Recording
from dsense.corpus.folders import composed, ids_of
from dsense.corpus.manifests import Entry, JsonFile, json_columns, locate
from dsense.corpus.shards.base import is_clean, rank_of
from dsense.errors import Failure
from dsense.fs.tables import NoHeaderError, Table, find_header
from dsense.fs.texts import read_text

_NAMES = ("metadata.csv", "metadata.jsonl")
_FILE_NAME = "file_name"


class _Metadata(NamedTuple):
    """The file `name` below the root. Its `columns` name files, and the first is to be enhanced."""

    name: str
    file: Table | JsonFile
    rows: Mapping[str, Entry]
    columns: list[str]

    def files_in(self, row: Entry) -> dict[str, str]:
        """By column, the path below the root. As in `datasets`, none may lead outside."""
        cells = {x: row[x].replace("\\", "/") for x in self.columns if isinstance(row.get(x), str)}
        paths = {x: posixpath.normpath(cell) for x, cell in cells.items() if cell}
        folder = posixpath.dirname(self.name)
        inside = (
            x for x in paths if paths[x].split("/")[0] not in ("", "..") and ":/" not in paths[x]
        )
        return {x: posixpath.join(folder, paths[x]) for x in inside if "\0" not in paths[x]}


class LabelledFolder(CorpusFormat):
    """Given the folder, all its audio counts, with the ids of a plain folder."""

    def recognises(self) -> bool:
        is_file = self.source.is_file
        self._root = self.path.parent if is_file else self.path
        names = [self.path.name] if is_file else self.source.folder.others
        found = (self._metadata(x) for x in names if posixpath.basename(x).lower() in _NAMES)
        self._all = list(filter(None, found))
        return bool(self._all)

    def read(self) -> Corpus:
        self.manifest_names = [each.name for each in self._all]
        folder = None if self.source.is_file else self.source.folder
        rejected = [failure for each in self._all for failure in each.file.damaged]
        paths = (
            {name: folder.files[id] for name, id in folder.ids_by_name.items()} if folder else {}
        )
        spellings = {composed(name): name for name in paths}
        self._rows, labelled = dict[tuple[str, str], str](), dict[str, tuple[Entry, dict]]()
        for each in self._all:
            for position, row in each.rows.items():
                others = each.files_in(row)
                if not (name := others.pop(column := each.columns[0], "")):
                    cause = f"its {column} must be the path of a file below the metadata file."
                    rejected.append(Failure(position, f"{each.file.path}, {position}: {cause}"))
                    continue
                name = self._rows[each.name, position] = spellings.get(composed(name), name)
                paths.setdefault(name, locate(f"./{name}", self._root))
                cells = each.file.with_points(row) if isinstance(each.file, Table) else row
                labelled.setdefault(name, (json_columns(cells, ["id", *each.columns]), others))
        references = {name for _, others in labelled.values() for name in others.values()}
        self._ids = ids_of(sorted(x for x in paths if x in labelled or x not in references))
        self._references = {self._ids[name]: x for name, (_, x) in labelled.items()}
        recordings = []
        for name, id in self._ids.items():
            columns, others = labelled.get(name, ({}, {}))
            clean = next((Location(self._root / x) for k, x in others.items() if is_clean(k)), None)
            recordings.append(Recording(id, Location(paths[name]), clean, columns))
        return Corpus(
            self.path,
            recordings,
            rejected + (folder.rejected if folder else []),
            other_files=[self._root / name for name in (*self.manifest_names, *references)],
            notes=folder.notes if folder else [],
        )

    def labels(self) -> dict[str, dict[str, Any]]:
        """A table's cells are all among the columns, apart from its ids."""
        found = dict[str, dict[str, Any]]()
        for each in self._all:
            for position, row in each.rows.items():
                names = row.keys() & {"id"} if isinstance(each.file, Table) else row
                if name := self._rows.get((each.name, position)):
                    own = {x: row[x] for x in names if x not in each.columns}
                    found.setdefault(self._ids[name], own)
        return found

    def companions(self, outputs: Mapping[str, Enhanced]) -> dict[str, dict[str, Companion]]:
        """`datasets` reads no file outside the folder, so the other files of a row are copied."""
        references = ((id, self._references.get(id, {}).values()) for id in outputs)
        return {
            id: {name: self._root / name for name in names if name not in self._ids}
            for id, names in references
            if names
        }

    def write_manifest(self, outputs: Mapping[str, Enhanced]) -> dict[str, bytes]:
        """`datasets` refuses a split that has only a metadata file, so none is begun for that."""
        contents, root = {}, next(iter(outputs.values())).root
        for each in self._all:
            changes, folder = {}, posixpath.dirname(each.name) or "."
            for position, row in each.rows.items():
                if self._ids.get(self._rows.get((each.name, position), "")) in outputs:
                    old = each.files_in(row) | {each.columns[0]: self._rows[each.name, position]}
                    new = {column: outputs.get(self._ids.get(x, "")) for column, x in old.items()}
                    changes[position] = {
                        column: posixpath.relpath(x.name, folder) for column, x in new.items() if x
                    }
            if not (changes or (root / folder).exists()):
                continue
            if isinstance(each.file, Table):
                contents[each.name] = each.file.rewritten(changes)
            else:
                contents[each.name] = each.file.rewritten(
                    each.rows[x] | changes[x] for x in changes
                )
        return contents

    def _metadata(self, name: str) -> _Metadata | None:
        """None for another tool's file of the same name, such as that of LJ Speech."""
        content = (path := self._root / name).read_bytes()
        if _FILE_NAME.encode() not in content.replace(b"\0", b"").replace(b" ", b"_").lower():
            return None
        text = read_text(path, self.source.notes)
        file: Table | JsonFile | None = None
        if name.lower().endswith(".jsonl"):
            file = JsonFile.parse(path, text)
        elif not (self.source.is_file and find_header(text, [("id", "noisy")])):
            prefixes = ("", "audio_", "noisy_", "input_", "mixture_")
            with suppress(NoHeaderError):
                file = Table.parse(path, text, [(f"{x}{_FILE_NAME}",) for x in prefixes])
        if not file:
            return None
        rows = file.rows if isinstance(file, Table) else file.entries
        keys = dict.fromkeys(key for row in rows.values() for key in row)
        columns = [key for key in keys if key == _FILE_NAME or key.endswith(f"_{_FILE_NAME}")]
        columns.sort(key=lambda column: rank_of(column.removesuffix(_FILE_NAME).rstrip("_")))
        return _Metadata(name, file, rows, columns) if columns else None
