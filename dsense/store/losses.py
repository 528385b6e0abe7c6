"""Keeping a job from replacing or blanking what another job put in a store."""

from collections.abc import Callable, Container
from pathlib import Path

from dsense.errors import Failure, StoreError
from dsense.fs.identity import spellings
from dsense.fs.journal import Journal
from dsense.inference.cache import Layer, StoredBlock
from dsense.store.arrivals import Arrivals
from dsense.store.catalogue import Store
from dsense.store.layout import Recipes
from dsense.store.settled import Settled

_MASKS = {"algorithm": "mask", "stacker": "stacker_mask"}  # by axis


def admit(
    store: Store,
    arrivals: Arrivals,
    settled: Settled,
    recipes: Recipes,
    *,
    only_add: bool,
    is_retry: bool,
    overwrite: bool,
) -> list[Failure]:
    """Find the rows that the store already has for `arrivals`, and look at those of other audio.

    Returns the recordings that must stay out.
    """
    n_shared, n_replaced, example, blocked = int(settled.rows.sum()), 0, "", dict[str, Failure]()
    for rows in store.description.pages if arrivals else ():
        given = arrivals.place(rows, store.field("label", rows).tolist())
        n_shared += len(given)
        for row, new in given.items():
            old = store.page(rows).blocks[row - rows.start]
            if settled.rows[row]:
                arrivals.refuse_shared_label(old, new)
            if old.noisy_digest == new.noisy_digest:
                continue
            n_replaced, example = n_replaced + 1, example or new.label
            # A job that only adds may update unpaired blocks, and a retry may update pairs.
            if only_add and old.clean_digest and not (is_retry and new.clean_digest):
                raise StoreError(
                    f"{store.path}: its {old.label} is other audio, paired with clean speech that "
                    f"would be lost. Use another store, or `dsense extract` to replace it."
                )
            [stored] = store.page(rows).stored_blocks(rows=range(row, row + 1))
            if not overwrite and (failure := _blocked_by_other_masks(store, stored, recipes)):
                blocked[failure.id] = failure
    is_mostly_other = 2 * n_replaced > n_shared and not (overwrite or is_retry)
    _note_input(store, arrivals.source, example if is_mostly_other else None)
    return list(blocked.values())


def refuse_lost_masks(
    store: Store, recipes: Recipes, recordings: Callable[[], Container[str]], *, keeps_pairs: bool
) -> None:
    """A member's new settings blank all its stored masks, so the job must remake each of them.

    It remakes those of its `recordings`, but not those of pairs if it `keeps_pairs`. A stacker's
    masks are never replaced by those of another model.
    """
    own = store.description.recipes
    changed = [
        Layer(_MASKS[axis], name)
        for axis, by_name in recipes.items()
        for name, new in by_name.items()
        if own.get(axis, {}).get(name, new) != new
    ]
    if not changed:
        return
    given = recordings()
    for each in (x for page in store.pages() for x in page.stored_blocks()):
        is_remade = each.info.recording in given and not (keeps_pairs and each.info.clean_digest)
        for layer in changed:
            if layer in each and not (is_remade and layer.variable == "mask"):
                raise StoreError(
                    f"{store.path}: its masks of {layer.label}, such as {each.info.label}'s, come "
                    f"from other settings or another model, and would be lost. Use another store, "
                    f"or pass --overwrite."
                )


def _note_input(store: Store, source: Path, replaced: str | None) -> None:
    """Note `source` as an INPUT of the store, unless it is another corpus with the same ids.

    An INPUT at a new path is taken for another corpus if it would replace most of the blocks that
    it shares with the store, such as the one `replaced`. A corpus that has only moved replaces few.
    """
    journal, paths = Journal(store.state / "sources.jsonl"), spellings(source, store.path)
    if replaced and journal.entries and journal.entries.keys().isdisjoint(paths):
        raise StoreError(
            f"{store.path}: holds another corpus with the same ids, such as {replaced}, whose "
            f"masks would be lost. Use another store, or pass --overwrite."
        )
    journal.add([[path, ""] for path in paths if path not in journal.entries])


def _blocked_by_other_masks(store: Store, old: StoredBlock, recipes: Recipes) -> Failure | None:
    """For a block whose audio has changed: it may have masks which this job cannot remake."""
    remade = {Layer(_MASKS[axis], name) for axis, names in recipes.items() for name in names}
    if not (
        lost := [x for x in old.checksums if x.variable in _MASKS.values() and x not in remade]
    ):
        return None
    return Failure(
        id := old.info.recording,
        f"{store.path}: the audio of {id} has changed, and this job cannot remake its stored mask "
        f"of {max(lost).label}. Pass --overwrite to drop that mask.",
    )
