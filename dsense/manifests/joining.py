"""Joining a corpus of noisy audio and one of clean speech, by id."""

from dataclasses import replace

from dsense.audio.folders import bare_id
from dsense.errors import DsenseError, Failure
from dsense.manifests.corpus import Corpus


def paired(noisy: Corpus, clean: Corpus) -> Corpus:
    """Under the noisy side's ids, with the columns of both. Two single files are a pair."""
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
    return Failure(id, f"{corpus.source}: mismatched; it has nothing for {id}. Add it.")
