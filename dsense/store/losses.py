"""Keeping a job from replacing or blanking what another job put in a store."""

from collections.abc import Callable, Sequence
from pathlib import Path

from dsense.errors import Failure, StoreError
from dsense.fs.identity import spellings
from dsense.fs.journal import Journal
from dsense.inference.cache import BlockInfo, Layer
from dsense.store.catalogue import Store
from dsense.store.layout import Recipes


def refuse_lost_pairs(store: Store, blocks: Sequence[BlockInfo], *, is_retry: bool) -> None:
    """For a job that only adds. It may update unpaired blocks, and a retry may update pairs."""
    given = {block.label: block for block in blocks}
    for old in (each for each in store.blocks if each.clean_digest):
        new = given.get(old.label, old)
        if new.noisy_digest != old.noisy_digest and not (is_retry and new.clean_digest):
            raise StoreError(
                f"{store.path}: its {old.label} is other audio, paired with clean speech that "
                f"would be lost. Use another store, or `dsense extract` to replace it."
            )


def refuse_lost_masks(
    store: Store, recipes: Recipes, is_remade: Callable[[BlockInfo], bool]
) -> None:
    """A member's new settings blank all its stored masks, so the job must remake each of them.

    A stacker's masks are never replaced by those of another model.
    """
    own = store.description.recipes
    changed = [
        Layer("mask" if axis == "algorithm" else "stacker_mask", name)
        for axis, by_name in recipes.items()
        for name, new in by_name.items()
        if own.get(axis, {}).get(name, new) != new
    ]
    for each in store.stored_blocks() if changed else ():
        for layer in changed:
            if layer in each and (layer.variable != "mask" or not is_remade(each.info)):
                raise StoreError(
                    f"{store.path}: its masks of {layer.label}, such as {each.info.label}'s, come "
                    f"from other settings or another model, and would be lost. Use another store, "
                    f"or pass --overwrite."
                )


def admit_input(
    store: Store, source: Path, blocks: Sequence[BlockInfo], *, overwrite: bool
) -> None:
    """Note `source` as an INPUT of the store, unless it is another corpus with the same ids.

    An INPUT at a new path is taken for another corpus if it would replace most of the blocks that
    it shares with the store. A corpus that has only moved replaces few.
    """
    journal, paths = Journal(store.state / "sources.jsonl"), spellings(source, store.path)
    stored = {block.label: block.noisy_digest for block in store.blocks}
    shared = [block for block in blocks if block.label in stored]
    replaced = [block.label for block in shared if block.noisy_digest != stored[block.label]]
    is_new = journal.entries and journal.entries.keys().isdisjoint(paths)
    if is_new and 2 * len(replaced) > len(shared) and not overwrite:
        raise StoreError(
            f"{store.path}: holds another corpus with the same ids, such as {replaced[0]}, whose "
            f"masks would be lost. Use another store, or pass --overwrite."
        )
    journal.add([[path, ""] for path in paths if path not in journal.entries])


def blocked_by_other_masks(
    store: Store, blocks: Sequence[BlockInfo], recipes: Recipes
) -> list[Failure]:
    """The recordings whose audio has changed, and that have masks which this job cannot remake."""
    new, failures = {block.label: block for block in blocks}, {}
    for index, old in enumerate(store.blocks):
        if new.get(old.label, old).noisy_digest == old.noisy_digest:
            continue
        [stored] = store.stored_blocks(indices=range(index, index + 1))
        for variable, axis in (("mask", "algorithm"), ("stacker_mask", "stacker")):
            names = {x.label for x in stored.checksums if x.variable == variable}
            for name in sorted(map(str, names - set(recipes.get(axis, ())))):
                failures[old.recording] = (
                    f"{store.path}: the audio of {old.recording} has changed, and this job cannot "
                    f"remake its stored mask of {name}. Pass --overwrite to drop that mask."
                )
    return [Failure(*each) for each in failures.items()]
