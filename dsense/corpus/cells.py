"""Turning a manifest's cells, which are all text, into the labels of a record."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from dsense.corpus.base import Recording
from dsense.corpus.parts import with_id
from dsense.corpus.shards.base import Record
from dsense.corpus.shards.writing import MAIN_SOUND, unused
from dsense.corpus.spreadsheet import user_columns
from dsense.fs.tables import NO_NUMBER, column_name, number_in

_ALWAYS_TEXT = re.compile(r"speaker|text|sentence|transcript(ion)?|.*_id")
_TRUTHS = {"true": True, "false": False}
_ROUNDING = 5e-6  # a spreadsheet saves at least six digits


def numeric_columns(recordings: Iterable[Recording]) -> dict[str, float]:
    """The columns that hold only numbers, each with a zero of its type. Names are no numbers."""
    zeros, texts = dict[str, float](), set[str]()
    for name, cell in (x for each in recordings for x in each.columns.items()):
        if name in texts or cell.lower() in NO_NUMBER:
            continue
        if math.isnan(number := number_in(cell)):
            texts.add(name)
        else:
            zeros[name] = zeros.get(name, 0) + type(number)()
    return {x: zero for x, zero in zeros.items() if not (x in texts or _ALWAYS_TEXT.fullmatch(x))}


def label_names(labels: Iterable[str]) -> dict[str, str]:
    """By column, the label that it stands for, where the two may have different names."""
    return {MAIN_SOUND: unused(MAIN_SOUND, [MAIN_SOUND])} | {column_name(x): x for x in labels}


def relabelled(record: Record, row: Recording, numeric: Mapping[str, float], stem: str) -> Record:
    """A record of the shard `stem`, with the id and the cells of the manifest's `row`.

    A cell that only repeats a label leaves it as it is. So does an id that only adds the shard's
    name. `numeric` is the result of `numeric_columns`.
    """
    labels, names = dict(record.labels), label_names(record.labels)
    for column, cell in user_columns(row.columns).items():
        old = labels.get(name := names.get(column, column))
        if cell and not (name in record.sounds or name in record.blobs or _repeats(cell, old)):
            labels[name] = _label_of(cell, old, numeric.get(column))
    is_own_id = _repeats(row.id, record.id) or f"/{row.id}".endswith(f"/{stem}/{record.id}")
    return with_id(replace(record, labels=labels), record.id if is_own_id else row.id)


def _repeats(cell: str, label: object) -> bool:
    """Whether the cell is the label, as dsense wrote it or as a spreadsheet then saved it.

    >>> _repeats("7", "007"), _repeats("TRUE", True), _repeats("0.333333", 1 / 3)
    (True, True, True)
    >>> _repeats("2", 2.4), _repeats("1000001", 1000002), _repeats("007", "7")
    (False, False, False)
    """
    if label is None:
        return False
    if isinstance(label, bool):
        return _TRUTHS.get(cell.lower()) is label
    new, old = number_in(cell), number_in(str(label), loosely=True)
    is_rounded = isinstance(new, float) and math.isclose(new, old, rel_tol=_ROUNDING)
    return cell.split() == str(label).split() or new == old or is_rounded


def _label_of(cell: str, old: object, zero: float | None) -> object:
    """Of the `old` label's type if the cell allows it, and otherwise of its column's."""
    if isinstance(old, bool):
        return _TRUTHS.get(cell.lower(), cell)
    zero = 0 if zero is None and isinstance(old, int | float) else zero
    if isinstance(old, str) or zero is None:
        return cell
    if cell.lower() in NO_NUMBER:
        return None
    return cell if math.isnan(number := number_in(cell)) else zero + number
