"""A folder that holds noisy/ and clean/, and perhaps a manifest that describes them."""

import re
from dataclasses import replace
from pathlib import Path

from dsense.audio.locations import Location
from dsense.corpus.base import SIDES, Corpus, CorpusFormat, Recording
from dsense.corpus.folders import AudioFolder, bare_id
from dsense.corpus.spreadsheet import columns_in
from dsense.errors import AudioError, DsenseError, Failure
from dsense.fs.tables import NoHeaderError, Table, read_text

MANIFEST_NAME = "manifest.csv"
# Matches "noisy" and "clean" in any letter case. A glob is much faster than listing a big folder.
_EITHER_SIDE = "[NnCc][OoLl][IiEe][SsAa][YyNn]"


class PairFolders(CorpusFormat):
    """Files in noisy/ and clean/ are a pair if they have the same id."""

    def recognises(self) -> bool:
        paths = () if self.source.is_file else self.path.glob(_EITHER_SIDE)
        self._folders = {path.name.lower(): path for path in paths if path.is_dir()}
        return set(SIDES) <= set(self._folders)

    def read(self) -> Corpus:
        noisy, clean = (AudioFolder(self._folders[side], self.source.skip) for side in SIDES)
        manifest = self.path / MANIFEST_NAME
        columns = _columns(manifest, noisy) if manifest.is_file() else {}
        recordings, unpaired = [], []
        for id, path in noisy.files.items():
            try:
                partner = Location(clean.counterpart(id))
            except AudioError as error:
                partner = None
                unpaired.append(Failure.of(id, error))
            recordings.append(Recording(id, Location(path), partner, columns.get(id, {})))
        used = {recording.clean.path for recording in recordings if recording.clean}
        spare = {id: path for id, path in clean.files.items() if path not in used}
        unpaired += [
            Failure(id, f"{path}: mismatched; {noisy.root} has no file for it. Add it.")
            for id, path in spare.items()
        ]
        return Corpus(self.path, recordings, [], unpaired, [manifest, *spare.values()])


def _columns(manifest: Path, noisy: AudioFolder) -> dict[str, dict[str, str]]:
    """Columns by id. A row names a file by its id, or by the part of its path after noisy/."""
    try:
        table = Table.parse(manifest, read_text(manifest), [("id",), ("noisy",)])
    except NoHeaderError:  # the file belongs to another tool
        return {}
    ids, found = noisy.ids_by_name | {id: id for id in noisy.files}, dict[str, dict[str, str]]()
    for position, row in table.rows.items():
        path = row.get("noisy", "").replace("\\", "/")
        tails = [path[each.end() :] for each in re.finditer("(?i)(?<![^/])noisy/", path)]
        id = next(filter(None, map(ids.get, [*tails, path, row.get("id", "")])), None)
        if id and found.setdefault(id, own := columns_in(row)) != own:
            raise DsenseError(
                f"{manifest}, {position}: a second row names {noisy.files[id]}. Remove one. "
                f"If the rows are segments, give this manifest as the input, not its folder."
            )
    if table.rows and noisy.files and not found:
        raise DsenseError(
            f"{manifest}: none of its rows names a file of {noisy.root}. Give ids such as "
            f"{min(noisy.files)!r}, or rename it if it describes something else."
        )
    return found


def paired(noisy: Corpus, clean: Corpus) -> Corpus:
    """Pair two corpora by id, and join their columns. Two single files are always a pair."""
    spare = {each.id: each for each in clean.recordings if each.clean}
    by_stem = {bare_id(id): each for id, each in spare.items()} | spare
    recordings, unpaired = [], []
    for each in noisy.recordings:
        other = by_stem.get(each.id) or by_stem.get(bare_id(each.id))
        if len(noisy.recordings) == len(clean.recordings) == 1:
            other = clean.recordings[0]
        if other:
            spare.pop(other.id, None)
            columns = {**other.columns, **each.columns}
            recordings.append(replace(each, clean=other.clean, columns=columns))
        else:
            unpaired.append(_lacking(clean, each.id))
    if not recordings:
        raise DsenseError(f"{noisy.source} and {clean.source} have no id in common. Rename them.")
    unpaired += (_lacking(noisy, id) for id in spare)
    rejected, others = noisy.rejected + clean.rejected, noisy.files() + clean.files()
    return Corpus(noisy.source, recordings, rejected, unpaired, others)


def _lacking(corpus: Corpus, id: str) -> Failure:
    return Failure(id, f"{corpus.source}: mismatched; it has no recording for {id}. Add it.")
