"""Telling what an INPUT is: a file, a folder, a folder of pairs, or one kind of manifest."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from dsense.audio.encodings import AUDIO_SUFFIXES
from dsense.audio.locations import Location
from dsense.corpus import common_voice, kaldi, lhotse, nemo, pair_folders, spreadsheet
from dsense.corpus.base import Corpus, Entries, Recording
from dsense.corpus.folders import AudioFolder
from dsense.corpus.json_lines import JsonFile
from dsense.errors import DsenseError, Failure
from dsense.fs.tables import Table, read_text

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}


def read_corpus(
    source: Path,
    *,
    side: Literal["noisy", "clean"] = "noisy",
    skip: Callable[[Path], bool] | None = None,
    allow_commands: bool = False,
) -> Corpus:
    """List `source`, leaving out the files to `skip` where it is a folder.

    With `side="clean"` it is the clean speech that is wanted: audio that stands alone is taken
    to be clean, and serves as its own noisy side.
    """
    source = source.absolute()
    if not source.exists():
        raise DsenseError(f"{source}: no such file or folder. Correct the path.")
    if source.is_file() and source.suffix.lower() not in AUDIO_SUFFIXES:
        corpus = _read_manifest(source, side)
    elif halves := pair_folders.halves(source):
        corpus = pair_folders.read(source, *(AudioFolder(half, skip) for half in halves))
    elif kaldi.is_data_folder(source) or (
        not (files := AudioFolder(source, skip).files) and (source / kaldi.NAME).is_file()
    ):
        corpus = kaldi.read(source / kaldi.NAME)
    else:
        corpus = Corpus(source, [Recording(id, Location(path)) for id, path in files.items()])
    if side == "clean" and not corpus.has_clean and not corpus.unpaired:
        corpus = replace(corpus, recordings=[replace(x, clean=x.noisy) for x in corpus.recordings])
    corpus = corpus if allow_commands else _without_commands(corpus)
    if not corpus.recordings:
        looked = f"Looked in it and below it for {', '.join(sorted(AUDIO_SUFFIXES))} files."
        why = looked if corpus.source.is_dir() else "It has no entry with an id and a file."
        raise DsenseError(
            f"{source}: no audio found. {corpus.rejected[0].cause if corpus.rejected else why}"
        )
    return corpus


def _read_manifest(path: Path, side: str) -> Corpus:
    if path.suffix.lower() == ".scp":
        return kaldi.read(path)
    text = read_text(path)
    if text.lstrip().startswith("{") or _JSON_SUFFIXES & set(map(str.lower, path.suffixes)):
        return _read_json(JsonFile.parse(path, text))
    table = Table.parse(path, text, [("id", side), *common_voice.HEADERS])
    is_own = {"id", side} <= set(table.names)
    return spreadsheet.read(table, side) if is_own else common_voice.read(table)


def _read_json(file: JsonFile) -> Corpus:
    entries, keys = Entries(file.path), {key for each in file.entries.values() for key in each}
    for place in file.damaged:
        entries.reject(place, "", "it is not a JSON object on one line. Correct it.")
    if nemo.KEY in keys:
        return nemo.read(file, entries)
    if keys & set(lhotse.KEYS):
        return lhotse.read(file, entries)
    raise DsenseError(
        f"{file.path}: names no audio. Give NeMo's manifest, with an {nemo.KEY} on each line, or "
        f"lhotse's recordings or cuts."
    )


def _without_commands(corpus: Corpus) -> Corpus:
    cause = (
        f"{corpus.source}: the audio comes from a shell command. If you trust the manifest, "
        f"pass --allow-commands."
    )
    kept, refused = [], []
    for each in corpus.recordings:
        if each.noisy.runs_commands or (each.clean and each.clean.runs_commands):
            refused.append(each)
        else:
            kept.append(each)
    rejected = corpus.rejected + [Failure(each.id, cause) for each in refused]
    return replace(corpus, recordings=kept, rejected=rejected, refused=refused)
