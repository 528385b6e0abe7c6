"""Bringing a store's blocks, coordinates and description in line with a job."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dsense.inference.cache import BlockInfo, Layer
from dsense.pipeline import Pipeline
from dsense.store.arrivals import Arrivals
from dsense.store.catalogue import Store
from dsense.store.coordinates import CellKinds, cell_kinds, coordinate_names, coordinates
from dsense.store.description import Description
from dsense.store.layout import Recipes
from dsense.store.settled import Settled


def widened(
    old: Description,
    layers: Iterable[Layer],
    recipes: Recipes,
    pipeline: Pipeline,
    *,
    only_add: bool,
) -> Description:
    """With room for `layers`. Unless `only_add`, `pipeline` becomes the store's own."""
    labels = {axis: _union(old.labels.get(axis, []), new) for axis, new in recipes.items()}
    changes = {
        "variables": _union(old.variables, (layer.variable for layer in layers)),
        "labels": old.labels | labels,
        "recipes": old.recipes_with(recipes),
    }
    if not (only_add and old.pipeline):
        changes |= {"pipeline_name": pipeline.name, "pipeline": pipeline.tables()}
    return Description.model_validate(dict(old) | changes)


def update(
    store: Store, new: Description, arrivals: Arrivals, settled: Settled, *, only_add: bool
) -> dict[range, CellKinds | None]:
    """Take in the `arrivals`. Unless `only_add`, blocks that are not settled become unlisted.

    Returns the pages that are not settled, with None for one that must stay so.
    """
    old = store.description
    new = new.model_copy(update={"n_rows": arrivals.append(old.n_rows)})

    def held(rows: range) -> range:
        return rows[: max(old.n_rows - rows.start, 0)]

    def is_untouched(rows: range) -> bool:
        if rows.start not in settled.pages or arrivals.labels(rows):
            return False
        listed = settled.rows[rows.start : rows.stop]
        return only_add or np.array_equal(store.field("listed", rows), listed)

    def blocks_of(rows: range) -> tuple[list[BlockInfo], list[BlockInfo]]:
        """As they are, and as they should be."""
        olds, given = store.page(held(rows)).blocks if held(rows) else [], arrivals.infos(rows)
        news = []
        for row, block in zip(rows, olds, strict=False):
            if row in given:
                block = _succeeding(block, given[row])
            elif block.listed and not (only_add or settled.rows[row]):
                block = replace(block, listed=False)
            news.append(block)
        return olds, news + [given[row] for row in rows[len(olds) :]]

    kinds, opened, differing = dict[range, CellKinds](), list[range](), list[range]()
    is_due = bool(store.damaged_coordinates())
    for rows in new.pages:
        if is_untouched(rows):
            kinds[rows] = settled.pages[rows.start].kinds
            continue
        opened.append(rows)
        olds, news = blocks_of(rows)
        kinds[rows] = cell_kinds(news)
        new.longest_samples = max(new.longest_samples, *(each.n_samples for each in news))
        is_same = len(news) == len(olds) and all(map(_is_same, news, olds))
        is_same = is_same and not store.page(rows).damaged_coordinates()
        is_due |= not is_same
        differing += [] if is_same and news == olds else [rows]
        del olds, news  # before the next page is read

    new.columns = coordinate_names(dict.fromkeys(x for page in kinds.values() for x in page))
    arrays = coordinates(new, list(kinds.values()))
    if new.columns != old.columns or not store.has_dtypes(arrays):
        is_due, opened, differing = True, new.pages, new.pages
    if is_due or new != old:
        with store.changing(new, arrays) as write_page:
            for rows in differing:
                write_page(rows, blocks_of(rows)[1])
        differing = []
    for rows in opened:
        settled.pages.pop(rows.start, None)
    return {rows: None if rows in differing else kinds[rows] for rows in opened}


def _is_same(new: BlockInfo, old: BlockInfo) -> bool:
    """A new kind of fingerprint is saved only along with another change.

    Fingerprints choose what validation holds out, so saving them makes trained models stale.
    """
    return new == old or new == replace(old, fingerprint=new.fingerprint)


def _succeeding(old: BlockInfo, new: BlockInfo) -> BlockInfo:
    """An input that says nothing of a block's clean side or columns does not take them away."""
    if old == new:
        return old
    if old.noisy_digest != new.noisy_digest:
        return new
    clean = new if new.clean_digest else old
    return replace(
        new,
        clean_digest=clean.clean_digest,
        fingerprint=clean.fingerprint,
        columns=new.columns or old.columns,
        member_files={**old.member_files, **new.member_files},
    )


def _union(first: Iterable[str], then: Iterable[str]) -> list[str]:
    return list(dict.fromkeys([*first, *then]))
