"""Outputs that are a job's own although the record says otherwise, and those it no longer needs.

Call these while the folder is `writing`.
"""

import posixpath
from collections import Counter
from collections.abc import Callable, Collection, Container, Mapping
from contextlib import suppress
from pathlib import Path

from dsense.corpus.folders import has_audio_suffix
from dsense.errors import StoreError
from dsense.fs.drafts import Entry, Plan
from dsense.fs.identity import is_gone
from dsense.fs.record import OutputFolder


def votes_on_moves(folder: OutputFolder, plans: Mapping[str, Plan]) -> Counter[tuple[str, ...]]:
    """By another job whose INPUT is gone, how many more of the names that both use have the same
    audio than other audio."""
    votes = Counter[tuple[str, ...]]()
    for name, plan in plans.items():
        old = folder.entry(name)
        if old and not folder.is_own(old) and (job := _job(folder, old)) and is_gone(old.origin[0]):
            votes[job] += 1 if old.origin[1] == plan.origin[1] else -1
    return votes


def adopt_after_move(
    folder: OutputFolder, votes: Mapping[tuple[str, ...], int], is_wanted: Callable[[str], bool]
) -> None:
    """Take over the outputs that were made of this INPUT at a path where it no longer is.

    Another job counts as that if at least half of the names that both use have the same audio.
    """
    if moved := {job for job, lead in votes.items() if lead >= 0}:
        theirs = folder.names(lambda x: _job(folder, x) in moved and is_gone(x.origin[0]))
        folder.adopt(filter(is_wanted, theirs))


def _job(folder: OutputFolder, entry: Entry) -> tuple[str, ...] | None:
    if entry.job[:1] not in ((), folder.job[:1]) or not entry.origin:
        return None
    return tuple(entry.job) or (posixpath.dirname(entry.origin[0]),)


def adopt_manifests(
    folder: OutputFolder, manifests: Collection[str], is_wanted: Callable[[str], bool]
) -> None:
    """Take over another manifest's copy, if this job wants all the files that the other one did."""
    olds = {name: x for name in manifests if (x := folder.entry(name)) and x.origin}
    others = {
        old.origin[0]
        for old in olds.values()
        if not folder.is_own(old) and old.job[:1] in ((), folder.job[:1])
    }
    if others and all(map(is_wanted, folder.names(lambda x: others.intersection(x.origin[:1])))):
        folder.adopt(name for name, old in olds.items() if old.origin[0] in others)


def adopt_tested(folder: OutputFolder, store: Path) -> None:
    """The first release recorded no jobs, but the test store tells which outputs are `run`'s."""
    from dsense.store.catalogue import Store  # Zarr is slow to import

    if not (olds := folder.names(lambda entry: entry.origin and not entry.job)):
        return
    with suppress(StoreError):
        tested = {each.noisy_digest for each in Store(store).blocks if each.listed}
        origins = {name: entry.origin[:2] for name in olds if (entry := folder.entry(name))}
        sources = {path for path, its_audio in origins.values() if its_audio in tested}
        folder.adopt(name for name, (path, _) in origins.items() if path in sources)


def unused_outputs(folder: OutputFolder, source: Path, current: Container[str]) -> list[str]:
    """The job's outputs that are not `current`, and that no other INPUT uses."""
    own_path = str(source.resolve())

    def is_own_of_first_release(entry: Entry) -> bool:
        if entry.job or not entry.origin:
            return False
        if (path := entry.origin[0]) == own_path:
            return is_manifest
        return path.startswith(f"{own_path}/") and is_gone(path)

    def is_ours(entry: Entry) -> bool:
        return bool(entry.origin) and (folder.is_own(entry) or is_own_of_first_release(entry))

    is_manifest = not has_audio_suffix(source.name)
    names = folder.names(lambda x: is_ours(x) or own_path in x.shared_with, without=current)
    folder.stop_sharing(own_path, names)
    ours = {name: x for name in names if (x := folder.entry(name)) and is_ours(x)}
    folder.adopt(name for name, entry in ours.items() if not entry.job)
    return [name for name, entry in ours.items() if all(map(is_gone, entry.shared_with))]
