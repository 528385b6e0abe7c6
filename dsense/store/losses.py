"""Keeping a job from replacing or blanking what another job put in a store."""

from collections.abc import Sequence

from dsense.errors import Failure, StoreError
from dsense.inference.cache import BlockInfo, Layer
from dsense.store.catalogue import Store
from dsense.store.layout import Recipes


def refuse_losses(
    store: Store, blocks: Sequence[BlockInfo], recipes: Recipes, *, is_retry: bool, overwrite: bool
) -> None:
    """For a job that only adds. It may update unpaired blocks, and a retry may update pairs."""
    given, own = {block.label: block for block in blocks}, store.description.recipes

    def is_replaceable(old: BlockInfo) -> bool:
        new = given.get(old.label)
        return bool(new and (not old.clean_digest or (is_retry and new.clean_digest)))

    for old in store.blocks:
        if given.get(old.label, old).noisy_digest != old.noisy_digest and not is_replaceable(old):
            raise StoreError(
                f"{store.path}: its {old.label} is other audio, paired with clean speech that "
                f"would be lost. Use another store, or `dsense extract` to replace it."
            )
    changed = [
        Layer("mask" if axis == "algorithm" else "stacker_mask", name)
        for axis, by_name in recipes.items()
        for name, new in by_name.items()
        if own.get(axis, {}).get(name, new) != new
    ]
    for each in store.stored_blocks() if changed and not overwrite else ():
        for layer in changed:
            if layer in each and (layer.variable != "mask" or not is_replaceable(each.info)):
                raise StoreError(
                    f"{store.path}: its masks of {layer.label}, such as {each.info.label}'s, come "
                    f"from other settings or another model, and would be lost. Use another store, "
                    f"or pass --overwrite."
                )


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
