"""An outcome as plain lines."""

from collections.abc import Iterator, Mapping
from typing import Any

from dsense.outcome import Outcome, counted
from dsense.report.table import table, verdict


def result_lines(outcome: Outcome, *, with_facts: bool) -> Iterator[str]:
    yield outcome.message
    if with_facts:
        yield from _fact_lines(outcome.facts, "  ")
    if outcome.systems:
        rows = table(outcome)
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        yield ""
        for name, *cells in rows:
            yield "   ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        yield ""
    yield from filter(None, [verdict(outcome), *outcome.notes])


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
        if value in ({}, []):
            continue
        if isinstance(value, Mapping):
            yield f"{indent}{name}:"
            yield from _fact_lines(value, indent + "  ")
        else:
            text = ", ".join(map(str, value)) if isinstance(value, list) else value
            yield f"{indent}{name}: {text}"
