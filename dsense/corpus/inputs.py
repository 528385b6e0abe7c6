"""Reading an INPUT with the corpus format that recognises it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from dsense.audio.encodings import AUDIO_SUFFIXES
from dsense.corpus import CORPUS_FORMATS
from dsense.corpus.base import Corpus, CorpusFormat, CorpusSource
from dsense.corpus.selection import selected
from dsense.corpus.sharded import with_records
from dsense.errors import DsenseError, Failure


def read_corpus(
    source: Path,
    *,
    side: Literal["noisy", "clean", "either"] = "noisy",
    skip: Callable[[Path], bool] | None = None,
    allow_commands: bool = False,
    is_enhanced: bool = False,
    where: str | None = None,
    lists_records: bool = True,
) -> Corpus:
    """List the recordings of an audio file, a folder, a manifest or shards. No audio is opened.

    With `side="clean"`, audio that is not in pairs counts as clean, and as its own noisy side.
    "either" is the same, but also accepts a table that has only a noisy column.
    `skip` is true for the files to leave out of a folder. Entries that are shell commands are
    rejected unless `allow_commands` is true. With `is_enhanced`, a folder of pairs also gives the
    audio that lies beside noisy/ and clean/. `where` is a condition that recordings must meet.

    Without `lists_records`, an INPUT of shards gives only `Corpus.shards`, and none is opened.
    """
    source = source.absolute()
    if not source.exists():
        raise DsenseError(f"{source}: no such file or folder. Correct the path.")
    format = _format_of(CorpusSource(source, side, skip, allow_commands, is_enhanced))
    corpus = format.read()
    corpus = replace(
        corpus,
        rewriter=format if format.manifest_names else None,
        notes=[*format.source.notes, *corpus.notes],
    )
    if corpus.shards and not lists_records:
        return corpus
    corpus = with_records(corpus) if corpus.shards else corpus
    if side != "noisy" and not corpus.has_clean and not corpus.unpaired:
        corpus = replace(corpus, recordings=[replace(x, clean=x.noisy) for x in corpus.recordings])
    corpus = corpus if allow_commands else _without_commands(corpus)
    if not corpus.recordings:
        looked = f"dsense looked in it and below it for {', '.join(sorted(AUDIO_SUFFIXES))} files."
        why = looked if corpus.source.is_dir() else "It has no entry with an id and a file."
        why = corpus.rejected[0].cause if corpus.rejected else why
        raise DsenseError(" ".join([f"{source}: no audio found.", why, *corpus.notes]))
    # Under the id of a good recording, a bad entry would make that recording fail too.
    ids = {each.id for each in corpus.recordings}
    rejected = [replace(x, id=f"{x.id} (again)") if x.id in ids else x for x in corpus.rejected]
    return selected(replace(corpus, rejected=rejected), where)


def _format_of(source: CorpusSource) -> CorpusFormat:
    if source.is_file and not source.is_manifest:  # one audio file need not wait for plug-ins
        return CORPUS_FORMATS["audio"](source)
    # Plug-ins are asked first, because the built-in formats accept every folder and every text.
    for name in sorted(iter(CORPUS_FORMATS), key=lambda x: x in CORPUS_FORMATS.built_in):
        if (format := CORPUS_FORMATS[name](source)).recognises():
            return format
    if source.json and source.json.damaged:
        raise DsenseError(source.json.damaged[0].cause)
    raise DsenseError(
        f"{source.path}: this JSON file names no audio. Give a NeMo manifest, which has an "
        f"audio_filepath on each line, or lhotse's recordings or cuts."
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
