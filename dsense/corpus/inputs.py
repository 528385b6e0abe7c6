"""Reading an INPUT with the corpus format that recognises it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Literal

from dsense.audio.encodings import AUDIO_SUFFIXES
from dsense.corpus import CORPUS_FORMATS
from dsense.corpus.base import Corpus, CorpusFormat, CorpusSource, Partition
from dsense.corpus.listing import Listing
from dsense.corpus.selection import checked_condition, divided
from dsense.corpus.sharded import with_records
from dsense.errors import DsenseError, Failure
from dsense.fs.content import digest
from dsense.fs.spill import chunks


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
    given = CorpusSource(source.absolute(), side, skip, allow_commands, is_enhanced)
    return list_corpus(given, where, is_whole=True, lists_records=lists_records).whole()


def list_corpus(
    source: CorpusSource, where: str | None, *, is_whole: bool = False, lists_records: bool = True
) -> Listing:
    """As `read_corpus`, in partitions. If it `is_whole`, there is only one."""
    if not source.path.exists():
        raise DsenseError(f"{source.path}: no such file or folder. Correct the path.")
    format = _format_of(source)
    given = [Partition("", format.read)] if is_whole else format.partitions()
    partitions = [
        Partition(each.key and digest(each.key, source.allow_commands, where), each.read).then(
            partial(_completed, format, lists_records, not number)
        )
        for number, each in enumerate(given)
    ]
    first = (read_first := cache(partitions[0].read))()
    partitions[0] = partitions[0]._replace(read=read_first)

    def corpora() -> Iterator[Corpus]:
        return (each.read() for each in partitions)

    if first.shards and not lists_records:
        return Listing(partitions)
    if not any(each.recordings for each in corpora()):
        looked = f"dsense looked in it and below it for {', '.join(sorted(AUDIO_SUFFIXES))} files."
        why = looked if first.source.is_dir() else "It has no entry with an id and a file."
        why = next((failure.cause for each in corpora() for failure in each.rejected), why)
        raise DsenseError(" ".join([f"{source.path}: no audio found.", why, *first.notes]))
    if where is None:
        return Listing(partitions)
    divide = partial(divided, condition=checked_condition(first.source, corpora, where))
    return Listing([each.then(divide) for each in partitions], is_selected=True)


def _completed(format: CorpusFormat, lists_records: bool, is_first: bool, corpus: Corpus) -> Corpus:
    source = format.source
    corpus = replace(
        corpus,
        rewriter=corpus.rewriter or (format if format.manifest_names else None),
        notes=[*(source.notes if is_first else ()), *corpus.notes],
    )
    if corpus.shards and not lists_records:
        return corpus
    corpus = with_records(corpus) if corpus.shards else corpus
    if source.side != "noisy" and not corpus.has_clean and not corpus.unpaired:
        corpus = replace(corpus, recordings=[replace(x, clean=x.noisy) for x in corpus.recordings])
    corpus = corpus if source.allow_commands else _without_commands(corpus)
    # Under the id of a good recording, a bad entry would make that recording fail too.
    ids = {each.id for each in corpus.recordings}
    rejected = [replace(x, id=f"{x.id} (again)") if x.id in ids else x for x in corpus.rejected]
    return replace(corpus, rejected=rejected)


def _format_of(source: CorpusSource) -> CorpusFormat:
    if source.is_file and not source.is_manifest:  # one audio file need not wait for plug-ins
        return CORPUS_FORMATS["audio"](source)
    # Plug-ins are asked first, because the built-in formats accept every folder and every text.
    for name in sorted(iter(CORPUS_FORMATS), key=lambda x: x in CORPUS_FORMATS.built_in):
        if (format := CORPUS_FORMATS[name](source)).recognises():
            return format
    for texts in chunks(source.json.texts()) if source.json else ():
        if source.json and (damaged := source.json.file(texts).damaged):
            raise DsenseError(damaged[0].cause)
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
