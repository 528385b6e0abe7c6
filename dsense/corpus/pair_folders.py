"""A folder that holds noisy/ and clean/, and perhaps a manifest that describes them."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dsense.audio.locations import Location
from dsense.corpus.base import SIDES, Corpus, CorpusFormat, Recording
from dsense.corpus.folders import AudioFolder, bare_id, composed, left_out
from dsense.corpus.spreadsheet import columns_in
from dsense.errors import AudioError, DsenseError, Failure
from dsense.fs.paths import names_in
from dsense.fs.tables import NoHeaderError, Table
from dsense.fs.texts import read_text

MANIFEST_NAME = "manifest.csv"
_MANIFEST_NAMES = [MANIFEST_NAME, "manifest.csv.gz", "manifest.tsv", "manifest.tsv.gz"]


class PairFolders(CorpusFormat):
    """Files in noisy/ and clean/ are a pair if they have the same id."""

    def recognises(self) -> bool:
        names = () if self.source.is_file else names_in(self.path)
        paths = (self.path / name for name in names if name.lower() in SIDES)
        folders = {path.name.lower(): path for path in paths if path.is_dir()}
        if not set(SIDES) <= set(folders):
            return False
        self._noisy, self._clean = (AudioFolder(folders[side], self.source.skip) for side in SIDES)
        self._partners, self._unpaired = dict[str, Path](), list[Failure]()
        for id in self._noisy.files:
            try:
                self._partners[id] = self._clean.counterpart(id)
            except AudioError as error:
                self._unpaired.append(Failure.of(id, error))
        return not self._is_clean_an_output()

    def read(self) -> Corpus:
        noisy, clean, used = self._noisy, self._clean, set(self._partners.values())
        listed = [path for name in _MANIFEST_NAMES if (path := self.path / name).is_file()]
        columns, rejected = self._columns(listed[0]) if listed else ({}, [])
        partners = {id: Location(path) for id, path in self._partners.items()}
        recordings = [
            Recording(id, Location(path), partners.get(id), columns.get(id, {}))
            for id, path in noisy.files.items()
        ]
        spare = {id: path for id, path in clean.files.items() if path not in used}
        unpaired = self._unpaired + [
            Failure(id, f"{path}: mismatched; {noisy.root} has no file for it. Add it.")
            for id, path in spare.items()
        ]
        rest = AudioFolder(self.path, self.source.skip, (noisy.root.name, clean.root.name))
        rejected += noisy.rejected + clean.rejected
        notes = noisy.notes + clean.notes
        if self.source.is_enhanced:
            rejected, notes = rejected + rest.rejected, notes + rest.notes
            for id, path in rest.files.items():
                if id in noisy.files:
                    cause = f"{path}: has the same id as {noisy.files[id]}. Rename one."
                    rejected.append(Failure(id, cause))
                else:
                    recordings.append(Recording(id, Location(path)))
            if spare or rest.files:
                why = "They count as references. To enhance them, give that folder as INPUT."
                notes += left_out(clean.root, clean.ids_by_name, "file", why)
        else:
            why = f"They are outside {noisy.root.name}/ and {clean.root.name}/, so are not pairs."
            notes += left_out(self.path, rest.ids_by_name, "file", why)
            notes += [each.cause for each in rest.rejected]
        others = [*listed, *spare.values(), *rest.files.values()]
        return Corpus(self.path, recordings, rejected, unpaired, others, notes=notes)

    def _is_clean_an_output(self) -> bool:
        """`enhance in in/clean` must not turn a folder that has noisy/ into a folder of pairs."""
        clean, used = self._clean, set(self._partners.values())
        made = clean.made_from(self.path)
        own = {clean.root / name for name in clean.ids_by_name if name not in made}
        has_copy_of_noisy = any(self._noisy.root.name in name.split("/") for name in made)
        return own.isdisjoint(used) and (has_copy_of_noisy or not (own or used or clean.rejected))

    def _columns(self, manifest: Path) -> tuple[dict[str, dict[str, str]], list[Failure]]:
        """Columns by id. A row names a file by its id, or by the part of its path after noisy/."""
        table, noisy = None, self._noisy
        with suppress(NoHeaderError):  # the file belongs to another tool
            text = read_text(manifest, self.source.notes)
            table = Table.parse(manifest, text, [("id",), ("noisy",)])
        if not table:
            return {}, []
        exact = noisy.ids_by_name | {id: id for id in noisy.files}
        ids = {composed(name): id for name, id in exact.items()} | exact
        found, rejected, strays = dict[str, dict[str, str]](), list(table.damaged), []
        for position, row in table.rows.items():
            path = row.get("noisy", "").replace("\\", "/")
            tails = [path[each.end() :] for each in re.finditer("(?i)(?<![^/])noisy/", path)]
            names = [*tails, path, row.get("id", "")]
            if not (id := next(filter(None, map(ids.get, [*names, *map(composed, names)])), None)):
                strays.append(position)
            elif found.setdefault(id, own := columns_in(row)) != own:
                cause = (
                    f"{manifest}, {position}: a second row names {noisy.files[id]}. Remove one. "
                    f"If the rows are segments, give this manifest as the input, not its folder."
                )
                rejected.append(Failure(position, cause))
        if table.rows and noisy.files and not found:
            raise DsenseError(
                f"{manifest}: none of its rows names a file of {noisy.root}. Give ids such as "
                f"{min(noisy.files)!r}, or rename it if it describes something else."
            )
        self.source.notes.extend(left_out(manifest, strays, "row", "They name no noisy file."))
        return found, rejected


def paired(noisy: Corpus, clean: Corpus) -> Corpus:
    """Pair two corpora by id, and join their columns. Two single files are always a pair."""
    spare = {each.id: each for each in clean.recordings if each.clean}
    by_stem = {form(id): x for form in (_loose, composed, str) for id, x in spare.items()}
    recordings, unpaired = [], []
    for each in noisy.recordings:
        other = (
            by_stem.get(each.id) or by_stem.get(composed(each.id)) or by_stem.get(_loose(each.id))
        )
        if len(noisy.recordings) == len(clean.recordings) == 1:
            other = clean.recordings[0]
        if other:
            spare.pop(other.id, None)
            columns = {**other.columns, **each.columns}
            recordings.append(replace(each, clean=other.clean, columns=columns))
        else:
            unpaired.append(_lacking(clean, each.id))
    if not recordings:
        raise DsenseError(
            f"{noisy.source} and {clean.source} have no id in common. Their first ids are "
            f"{noisy.recordings[0].id!r} and {clean.recordings[0].id!r}. Rename the files to match."
        )
    unpaired += (_lacking(noisy, id) for id in spare)
    rejected, others = noisy.rejected + clean.rejected, noisy.files() + clean.files()
    notes = list(dict.fromkeys(noisy.notes + clean.notes))
    return Corpus(noisy.source, recordings, rejected, unpaired, others, notes=notes)


def _loose(id: str) -> str:
    return composed(bare_id(id))


def _lacking(corpus: Corpus, id: str) -> Failure:
    return Failure(id, f"{corpus.source}: mismatched; it has no recording for {id}. Add it.")
