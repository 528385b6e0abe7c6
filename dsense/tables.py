"""CSV as spreadsheets read and write it."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from dsense.errors import DsenseError

_SEPARATORS = ",;\t|"
_TITLE_LINES = 50
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][+-][0-9]{1,2})?")


def is_number(text: str) -> bool:
    """True if nothing is lost by reading `text` as a number; '007' is a name."""
    return _NUMBER.fullmatch(text) is not None


def csv_text(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    """A table in which text that a spreadsheet would run as a formula gets a leading quote."""
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(map(_quoted, columns))
    table.writerows([_quoted(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def read_table(path: Path, required: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's line number and cells, under lower-case column names with no spaces.

    The header is the first line with the `required` columns, whichever the separator.
    """
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError:
        raise DsenseError(f"{path}: not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except OSError as error:
        raise DsenseError(f"{path}: cannot be read ({error.strerror}).") from None
    title_lines, separator, names = _find_header(path, lines, required)
    if repeated := {name for name in names if name and names.count(name) > 1}:
        raise DsenseError(f"{path}: two columns are named {min(repeated)!r}. Rename one.")
    rows = csv.reader(lines[title_lines + 1 :], delimiter=separator, skipinitialspace=True)
    line = title_lines + 2
    try:
        for row in rows:
            cells = [_unquoted(cell.strip()) for cell in row]
            if any(cells[len(names) :]):
                raise csv.Error(f"{len(cells)} cells under {len(names)} columns")
            if any(_swallows_a_row(cell, separator, len(names)) for cell in cells):
                raise csv.Error("a quotation mark is never closed")
            if any(cells) and list(map(_column_name, row)) != names:
                named = itertools.zip_longest(names, cells, fillvalue="")
                yield line, {name: cell for name, cell in named if name}
            line = title_lines + 2 + rows.line_num
    except csv.Error as error:
        raise DsenseError(
            f"{path}, line {line}: {error}. Put text that holds {separator!r} or a quotation "
            f"mark inside quotation marks, and double those within it."
        ) from None


def _find_header(
    path: Path, lines: list[str], required: Sequence[str]
) -> tuple[int, str, list[str]]:
    for (number, line), separator in itertools.product(
        enumerate(lines[:_TITLE_LINES]), _SEPARATORS
    ):
        cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
        names = list(map(_column_name, cells))
        if set(required) <= set(names):
            return number, separator, names
    found = f"it starts with {lines[0].strip()[:80]!r}" if lines else "it is empty"
    raise DsenseError(
        f"{path}: no header row with the columns {' and '.join(required)}; {found}. "
        f"Give a CSV file that has them, an audio file or a folder."
    )


def _column_name(cell: str) -> str:
    return "_".join(_unquoted(cell.strip()).lower().split())


def _swallows_a_row(cell: str, separator: str, n_columns: int) -> bool:
    later_lines = cell.split("\n")[1:]
    return any(line.count(separator) >= n_columns - 1 for line in later_lines)


def _quoted(value: object) -> object:
    risky = isinstance(value, str) and _FORMULA.match(value) and not is_number(value)
    return f"'{value}" if risky else value


def _unquoted(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
