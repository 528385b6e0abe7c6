"""Common Voice's TSV files. Their clips are in the folder clips/ beside them."""

from collections.abc import Mapping
from pathlib import PurePosixPath

from dsense.audio.locations import Location
from dsense.corpus.base import Corpus, CorpusFormat, Enhanced, Recording
from dsense.corpus.folders import ids_of
from dsense.corpus.manifests import Entry, EntryError, likeliest_base, locate, parse_entries, unique
from dsense.fs.tables import Table, find_header

_HEADERS = [("path", "sentence"), ("path", "client_id")]
_CLIPS = "clips/"


class CommonVoice(CorpusFormat):
    """Every id starts with clips/, so that the outputs are in clips/ too."""

    def recognises(self) -> bool:
        own = ("id", self.source.side)  # with these columns, it is dsense's own manifest
        header = None if self.source.json else find_header(self.source.text, [own, *_HEADERS])
        return header is not None and not set(own) <= set(header.names)

    def read(self) -> Corpus:
        self.manifest_names = [self.path.name]
        self._table = Table.parse(self.path, self.source.text, _HEADERS)
        names = {row["path"]: _clip_name(row["path"]) for row in self._table.rows.values()}
        ids = ids_of(filter(None, names.values()))
        self._ids = {path: _CLIPS + ids[name] for path, name in names.items() if name}
        self._base = likeliest_base([self.path.parent / _CLIPS, self.path.parent], names)
        found, rejected = parse_entries(self.path, self._table.rows, self._recording, id_key="")
        return Corpus(self.path, unique(self.path, found, may_repeat=found), rejected)

    def write_manifest(self, outputs: Mapping[str, Enhanced]) -> dict[str, bytes]:
        def changes(cells: Mapping[str, str]) -> dict[str, str] | None:
            output = outputs.get(self._ids.get(cells["path"], ""))
            return {"path": output.name.removeprefix(_CLIPS)} if output else None

        return {self.path.name: self._table.rewritten(changes)}

    def _recording(self, cells: Entry) -> Recording:
        columns = {"speaker": cells.get("client_id", ""), "text": cells.get("sentence", "")} | cells
        if (path := columns.pop("path")) not in self._ids:
            raise EntryError("the path cell is empty. Fill it in.")
        return Recording(self._ids[path], Location(locate(path, self._base)), None, columns)


def _clip_name(cell: str) -> str:
    path = PurePosixPath(cell.replace("\\", "/"))
    is_plain = path.parts and not path.is_absolute() and ".." not in path.parts
    return path.as_posix().removeprefix(_CLIPS) if is_plain else path.name
