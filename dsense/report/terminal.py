"""An outcome as plain lines."""

from collections.abc import Iterator, Mapping
from typing import Any

from dsense.outcome import Outcome, counted

_TOO_LONG = ("groups", "over_best_rival", "metrics")  # --json has them


def result_lines(outcome: Outcome, *, with_facts: bool) -> Iterator[str]:
    yield outcome.message
    if with_facts:
        yield from _fact_lines(outcome.facts, "  ")
    if outcome.systems:
        yield ""
        yield from _table_lines(outcome.systems, "system")
    for column in outcome.facts.get("grouped_by", ()):
        judged, groups = outcome.facts["judged"], outcome.facts["groups"].get(column, {})
        if lines := {label: each[judged] for label, each in groups.items() if judged in each}:
            yield from _table_lines(lines, f"{judged} by {column}")
    yield from filter(None, [outcome.verdict, *outcome.notes])


def _table_lines(lines: Mapping[str, Mapping[str, float]], corner: str) -> Iterator[str]:
    from dsense.report.table import tables  # the metrics are slow to import

    for rows in tables(lines, corner):
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        for name, *cells in rows:
            yield "   ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        yield ""


def failure_lines(outcome: Outcome) -> Iterator[str]:
    if outcome.failures:
        yield f"{counted(len({failure.id for failure in outcome.failures}), 'item')} failed:"
    for failure in outcome.failures:
        yield f"  {failure.id}: {failure.cause}"


def printable(line: str) -> str:
    """Spell out control characters, which in a file's name could drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)


def _fact_lines(facts: Mapping[str, Any], indent: str) -> Iterator[str]:
    for name, value in facts.items():
        if value in ({}, []) or name in _TOO_LONG:
            continue
        if isinstance(value, Mapping):
            yield f"{indent}{name}:"
            yield from _fact_lines(value, indent + "  ")
        else:
            text = ", ".join(map(str, value)) if isinstance(value, list) else value
            yield f"{indent}{name}: {text}"
