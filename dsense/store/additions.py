"""Refusing an addition to a store that would cost it what it has."""

from collections.abc import Sequence

from dsense.errors import StoreError
from dsense.store.catalogue import Store
from dsense.store.layout import Layer, Recipes, Row


def refuse_losses(store: Store, rows: Sequence[Row], recipes: Recipes, *, is_retry: bool) -> None:
    """`rows` may replace unpaired rows, and a retry's may also replace pairs with pairs."""
    given = {row.label: row for row in rows}

    def is_replaceable(old: Row) -> bool:
        new = given.get(old.label)
        return bool(new and (not old.clean_digest or (is_retry and new.clean_digest)))

    for old in store.rows:
        if given.get(old.label, old).noisy_digest != old.noisy_digest and not is_replaceable(old):
            raise StoreError(
                f"{store.path}: its {old.label} is other audio, paired with clean speech that "
                f"would be lost. Use another store, or `dsense extract` to replace it."
            )
    own = store.description.recipes.get("algorithm", {})
    changed = [name for name, new in recipes["algorithm"].items() if own.get(name, new) != new]
    for each in store.stored_rows() if changed else ():
        for name in changed:
            if Layer("mask", name) in each.checksums and not is_replaceable(each.row):
                raise StoreError(
                    f"{store.path}: its masks of {name}, such as {each.row.label}'s, are of other "
                    f"settings or another version, and would be lost. Use another store, or "
                    f"recompute them with `dsense extract --pipeline` on the whole corpus."
                )
