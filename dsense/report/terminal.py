"""Showing the outcome of a command as lines of text."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from dsense.outcome import NOISY, Outcome, counted

if TYPE_CHECKING:
    from dsense.metrics import Column

_TOO_LONG = ("groups", "worse", "over_best_rival", "metrics", "metric_columns")  # --json has them
_MOST_WORSE, _MOST_FAILURES = 5, 1_000


def result_lines(outcome: Outcome, *, with_facts: bool) -> Iterator[str]:
    """Yield the message, the facts if they are wanted, the tables, the verdict and the notes."""
    yield outcome.message
    if with_facts:
        yield from _fact_lines(outcome.facts, "  ")
    if outcome.systems:
        yield ""
        yield from _tables(outcome, outcome.systems, "system")
    for column in outcome.facts.get("grouped_by", ()):
        judged, groups = outcome.facts["judged"], outcome.facts["groups"].get(column, {})
        if rows := {label: each[judged] for label, each in groups.items() if judged in each}:
            yield from _tables(outcome, rows, f"{judged} by {column}")
    yield from filter(None, [outcome.verdict, *_worse_lines(outcome), *outcome.notes])


def _columns(outcome: Outcome) -> dict[str, "Column"]:
    from dsense.metrics import BUILT_IN_COLUMNS, Column  # slow to import

    # The outcome describes its own columns, so a plug-in need not be installed to show them.
    return BUILT_IN_COLUMNS | {
        **{key: Column(**x) for key, x in outcome.facts.get("metric_columns", {}).items()},
        "adds": Column("adds", "dB"),
        "seconds_per_hour": Column("seconds per audio hour", digits=1),
        "files": Column("files", digits=0),
    }


def _worse_lines(outcome: Outcome) -> Iterator[str]:
    """The most harmed recordings, for each column that has any."""
    for key, found in outcome.facts.get("worse", {}).items():
        if not found:
            continue
        column, more = _columns(outcome)[key], len(found) - _MOST_WORSE
        named = (
            f"{each['id']} ({column.text(each['before'])} to {column.text(each['after'])})"
            for each in found[:_MOST_WORSE]
        )
        rest = f", and {more:,} more that --json lists" if more > 0 else ""
        yield f"Got worse in {column.heading}: {', '.join(named)}{rest}."


def _tables(
    outcome: Outcome, rows: Mapping[str, Mapping[str, float]], corner: str
) -> Iterator[str]:
    """A table of the means and, if the input was scored, a table of the changes from it."""
    known = {key for row in rows.values() for key in row}
    shown = {key: column for key, column in _columns(outcome).items() if key in known}
    gained = {f"{key}_gain": column for key, column in shown.items() if f"{key}_gain" in known}
    means = [[corner, *(column.heading for column in shown.values())]]
    gains = [["change from input", *(column.heading for column in gained.values())]]
    for name, row in rows.items():
        means.append([name, *(x.text(row[k]) if k in row else "" for k, x in shown.items())])
        if gained and name != NOISY:
            cells = (x.change_text(row.get(k), row.get(f"{k}_ci")) for k, x in gained.items())
            gains.append([name, *cells])
    for table in [means, gains] if len(gains) > 1 else [means]:
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        for name, *texts in table:
            yield "   ".join([name.ljust(first), *map(str.rjust, texts, widths)]).rstrip()
        yield ""


def failure_lines(outcome: Outcome) -> Iterator[str]:
    if outcome.failures:
        yield f"{counted(len({failure.id for failure in outcome.failures}), 'item')} failed:"
    for failure in outcome.failures[:_MOST_FAILURES]:
        yield f"  {failure.id}: {failure.cause}"
    if (more := len(outcome.failures) - _MOST_FAILURES) > 0:
        yield f"  ... and {more:,} more, which --json lists."


def printable(line: str) -> str:
    """Spell out control characters, which in a file's name could drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)


def _fact_lines(facts: Mapping[str, Any], indent: str) -> Iterator[str]:
    for name, value in facts.items():
        if (isinstance(value, dict | list) and not value) or name in _TOO_LONG:
            continue
        if isinstance(value, Mapping):
            yield f"{indent}{name}:"
            yield from _fact_lines(value, indent + "  ")
        else:
            text = ", ".join(map(str, value)) if isinstance(value, list) else value
            yield f"{indent}{name}: {text}"
