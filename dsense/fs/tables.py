"""CSV as spreadsheets read and write it."""

import csv
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from dsense.errors import DsenseError

_SEPARATORS = ",;\t|"
_TITLE_LINES = 50
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_FILE_NAME = re.compile(r"\w\.[A-Za-z]\w{1,3}\b")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][+-][0-9]{1,2})?")


class NoHeaderError(DsenseError):
    """A file is not the kind of table that was wanted."""


def is_number(text: str) -> bool:
    """True if nothing is lost by reading `text` as a number; '007' is a name."""
    return _NUMBER.fullmatch(text) is not None


def csv_text(first: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    """A table of the columns that come `first`, and then any others that the rows have.

    Text that a spreadsheet would run as a formula gets a leading quote.
    """
    rows = list(rows)
    columns = list(dict.fromkeys(itertools.chain(first, *rows)))
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(map(_quoted, columns))
    table.writerows([_quoted(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def read_text(path: Path) -> str:
    """With any line ending as \\n. A name that ends in .gz is decompressed."""
    try:
        content = path.read_bytes()
        content = gzip.decompress(content) if path.suffix.lower() == ".gz" else content
        return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise DsenseError(
            f"{path}: not UTF-8 text. Save it as UTF-8, in a spreadsheet as 'CSV UTF-8'."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise DsenseError(f"{path}: cannot be read ({error}).") from None


class Row(NamedTuple):
    """`cells` are tidied, and by name; `raw` ones are as they were written."""

    line: int
    cells: dict[str, str]
    raw: list[str]


@dataclass(frozen=True)
class Table:
    """`names` are the `header`'s, in lower case and with no spaces."""

    path: Path
    header: list[str]
    names: list[str]
    rows: list[Row]
    dialect: Mapping[str, Any]

    @classmethod
    def parse(cls, path: Path, text: str, kinds: Sequence[Sequence[str]]) -> "Table":
        """The header is the first line with the columns of one of the `kinds`, whichever the
        separator."""
        lines = io.StringIO(text).readlines()
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # for hours of transcript
        n_titles, separator, header = _find_header(path, lines, kinds)
        names = list(map(column_name, header))
        if repeated := {name for name in names if name and names.count(name) > 1}:
            raise DsenseError(f"{path}: two columns are named {min(repeated)!r}. Rename one.")
        dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
        if separator == "\t" and not _has_quoting(lines[n_titles:], names):
            dialect = {"delimiter": separator, "quoting": csv.QUOTE_NONE, "quotechar": None}
        reader, rows, line = csv.reader(lines[n_titles + 1 :], **dialect), [], n_titles + 2
        try:
            for raw in reader:
                cells = [_unquoted(cell.strip()) for cell in raw]
                if any(cells[len(names) :]):
                    raise csv.Error(f"{len(cells)} cells under {len(names)} columns")
                if any(_swallows_a_row(cell, separator, len(names)) for cell in cells):
                    raise csv.Error("a quotation mark is never closed")
                if any(cells) and list(map(column_name, raw)) != names:
                    named = itertools.zip_longest(names, cells, fillvalue="")
                    rows.append(Row(line, {name: cell for name, cell in named if name}, raw))
                line = n_titles + 2 + reader.line_num
        except csv.Error as error:
            raise DsenseError(
                f"{path}, line {line}: {error}. Put text that holds {separator!r} or a quotation "
                f"mark inside quotation marks, and double those within it."
            ) from None
        return cls(path, header, names, rows, dialect)

    def rewritten(self, changes: Callable[[Mapping[str, str]], Mapping[str, str] | None]) -> str:
        """With the `changes` that each row's cells call for, or without the row for None."""
        kept = [(row, new) for row in self.rows if (new := changes(row.cells)) is not None]
        added = [x for x in dict.fromkeys(x for _, new in kept for x in new) if x not in self.names]
        names, text = self.names + added, io.StringIO()
        table = csv.writer(text, lineterminator="\n", **self.dialect)
        table.writerow(self.header + added)
        for row, new in kept:
            cells = itertools.zip_longest(names, row.raw[: len(self.names)], fillvalue="")
            table.writerow(new.get(name, cell) for name, cell in cells)
        return text.getvalue()


def _find_header(
    path: Path, lines: list[str], kinds: Sequence[Sequence[str]]
) -> tuple[int, str, list[str]]:
    for (number, line), separator in itertools.product(
        enumerate(lines[:_TITLE_LINES]), _SEPARATORS
    ):
        cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
        if any(set(required) <= set(map(column_name, cells)) for required in kinds):
            return number, separator, cells
    found = f"it starts with {lines[0].strip()[:80]!r}" if lines else "it is empty"
    raise NoHeaderError(
        f"{path}: no header row with the columns {' and '.join(kinds[0])}; {found}. "
        f"Give a CSV file that has them, another kind of manifest, an audio file or a folder."
    )


def _has_quoting(lines: list[str], names: list[str]) -> bool:
    """A spreadsheet's TSV quotes cells. A script's does not, nor Common Voice's, so a quotation
    mark there is only text."""
    if '"' in lines[0]:
        return True
    if {"path", "sentence"} <= set(names) or not any(re.search(r'(^|\t)"', line) for line in lines):
        return False
    try:
        return bool(list(csv.reader(lines, delimiter="\t", strict=True)))
    except csv.Error:
        return False


def column_name(cell: str) -> str:
    return "_".join(_unquoted(cell.strip()).lower().split())


def _swallows_a_row(cell: str, separator: str, n_columns: int) -> bool:
    later_lines = cell.split("\n")[1:]
    return any(
        line.count(separator) >= n_columns - 1 and _FILE_NAME.search(line) for line in later_lines
    )


def _quoted(value: object) -> object:
    risky = isinstance(value, str) and _FORMULA.match(value) and not is_number(value)
    return f"'{value}" if risky else value


def _unquoted(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
