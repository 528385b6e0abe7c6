"""Choosing the rows that validation holds out."""

from collections.abc import Callable, Sequence

from dsense.storage import digest
from dsense.store.layout import Row

_SHARE = 0.2

_GROUPINGS: dict[str, Callable[[Row], str]] = {
    "speakers": lambda row: row.columns.get("speaker", ""),
    # `dsense mix` names the clean recording that each pair was made from.
    "clean recordings": lambda row: row.columns.get("speech") or row.speech,
}


def hold_out(rows: Sequence[Row]) -> tuple[list[bool], str, list[str]]:
    """Whether each row is held out, what the unit is, and the units chosen.

    A fifth of the speakers or, with fewer than two known, of the clean recordings; or nothing.
    """
    for unit, group_of in _GROUPINGS.items():
        groups = sorted({group_of(row) for row in rows} - {""}, key=digest)
        if len(groups) > 1:
            held = set(groups[: max(round(_SHARE * len(groups)), 1)])
            return [group_of(row) in held for row in rows], unit, sorted(held)
    return [False] * len(rows), "", []
