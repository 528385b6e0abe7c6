"""Systems' lines as tables of text."""

from collections.abc import Iterator, Mapping

from dsense.metrics import COLUMNS, Column
from dsense.outcome import NOISY

Line = Mapping[str, float]

_OTHERS = {
    "adds": Column("adds", "dB"),
    "seconds_per_hour": Column("seconds per audio hour", digits=1),
    "files": Column("files", digits=0),
}


def tables(lines: Mapping[str, Line], corner: str = "system") -> Iterator[list[list[str]]]:
    """The means and any gains. Each is a header, and then a row for each line."""
    known = {key for line in lines.values() for key in line}
    shown = {key: column for key, column in (COLUMNS | _OTHERS).items() if key in known}
    yield [[corner, *(each.heading for each in shown.values())]] + [
        [name, *(each.text(line[key]) if key in line else "" for key, each in shown.items())]
        for name, line in lines.items()
    ]
    gained = [key for key in shown if f"{key}_gain" in known]
    if gained and set(lines) != {NOISY}:
        yield [["better than input by", *(COLUMNS[key].heading for key in gained)]] + [
            [
                name,
                *(
                    gain_text(key, line.get(f"{key}_gain"), line.get(f"{key}_gain_ci"))
                    for key in gained
                ),
            ]
            for name, line in lines.items()
            if name != NOISY
        ]


def gain_text(key: str, gain: float | None, ci: float | None) -> str:
    if gain is None:
        return ""
    return COLUMNS[key].text(gain, "+") + ("" if ci is None else f" ± {COLUMNS[key].text(ci)}")
