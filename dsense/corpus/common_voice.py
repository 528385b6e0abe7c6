"""Common Voice's TSV files, whose clips are in clips/ beside them."""

from collections.abc import Mapping
from functools import partial
from pathlib import PurePosixPath

from dsense.audio.locations import Location
from dsense.corpus.base import (
    Corpus,
    Enhanced,
    Entries,
    EntryError,
    Recording,
    Rewriter,
    likeliest_base,
    locate,
)
from dsense.corpus.folders import ids_of
from dsense.fs.tables import Table

HEADERS = [("path", "sentence"), ("path", "client_id")]
_CLIPS = "clips"


def read(table: Table) -> Corpus:
    """An id is a clip's path from the manifest's folder, so that outputs are in clips/ too."""
    folder, entries = table.path.parent, Entries(table.path)
    base = likeliest_base([folder / _CLIPS, folder], (row.cells["path"] for row in table.rows))
    names = {row.cells["path"]: _name(row.cells["path"]) for row in table.rows}
    by_name = ids_of(filter(None, names.values()))
    ids = {cell: f"{_CLIPS}/{by_name[name]}" for cell, name in names.items() if name}
    for row in table.rows:
        cells, place = row.cells, f"line {row.line}"
        try:
            if cells["path"] not in ids:
                raise EntryError("the path cell is empty. Fill it in.")
            location = Location(locate(cells["path"], base))
        except EntryError as error:
            entries.reject(place, "", error)
            continue
        columns = {
            "speaker": cells.get("client_id", ""),
            "text": cells.get("sentence", ""),
            **cells,
        }
        del columns["path"]
        entries.add(place, Recording(ids[cells["path"]], location, None, columns), may_repeat=True)
    rewriter = Rewriter([table.path.name], partial(_rewritten, table, ids))
    return Corpus(table.path, entries.recordings, entries.rejected, rewriter=rewriter)


def _name(cell: str) -> str:
    path = PurePosixPath(cell.replace("\\", "/"))
    is_plain = path.parts and not path.is_absolute() and ".." not in path.parts
    return path.as_posix().removeprefix(f"{_CLIPS}/") if is_plain else path.name


def _rewritten(
    table: Table, ids: Mapping[str, str], outputs: Mapping[str, Enhanced]
) -> list[bytes]:
    def changes(cells: Mapping[str, str]) -> dict[str, str] | None:
        output = outputs.get(ids.get(cells["path"], ""))
        return {"path": output.name.removeprefix(f"{_CLIPS}/")} if output else None

    return [table.rewritten(changes).encode()]
