"""CSV as spreadsheets read and write it."""

import csv
import gzip
import io
import itertools
import math
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from charset_normalizer import from_bytes

from dsense.errors import DsenseError, Failure

# What Excel and Notepad save. Among more encodings, the guess is often wrong for a short file.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_MOST_CHAOS = 1.0  # Russian or Japanese scores higher when it is read as Windows-1252
GZIP_START = b"\x1f\x8b"
_SEPARATORS = ",;\t|"
_TITLE_LINES = 50
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_FILE_NAME = re.compile(r"\w\.[A-Za-z]\w{1,3}\b")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][+-][0-9]{1,2})?|-?inf")
NO_NUMBER = {"", "nan", "na", "n/a", "#n/a", "null", "none"}
"""In lower case, the cells that stand for a missing number."""


class NoHeaderError(DsenseError):
    """A file has no header row with the required columns."""


def number_in(text: str, *, loosely: bool = False) -> float:
    """The number in a table cell, or NaN if it holds none. Digits alone give an int.

    By default, a cell is a number only if nothing is lost by that, so 007 is a name. `loosely`
    accepts the other ways in which people and spreadsheets write numbers.

    >>> number_in("-7"), number_in("007"), number_in("007", loosely=True)
    (-7, nan, 7.0)
    """
    if _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("-").isdigit() else float(text)
    if loosely and "_" not in text:  # Python would read 1_12 as 112
        with suppress(ValueError):
            return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    return math.nan


def csv_text(first: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    """Write `rows` as CSV, with the columns in `first` before any others.

    Text that a spreadsheet would run as a formula gets a leading quote.
    """
    rows = list(rows)
    columns = list(dict.fromkeys(itertools.chain(first, *rows)))
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(map(_quoted, columns))
    table.writerows([_quoted(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def read_text(path: Path, notes: list[str] | None = None) -> str:
    """Read a text file, which may be gzipped. Every line ending becomes a newline.

    Windows-1252 can only be guessed, so `notes` gets a line that says so.
    """
    try:
        content = path.read_bytes()
        content = gzip.decompress(content) if content.startswith(GZIP_START) else content
    except (OSError, EOFError, zlib.error) as error:
        raise DsenseError(f"{path}: cannot be read ({error}).") from None
    fix = "save it as UTF-8. In a spreadsheet, choose 'CSV UTF-8'."
    found = from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    # The library's own ranking sometimes puts Windows-1252 above valid UTF-8.
    text = min(found, key=lambda each: each.encoding == "cp1252", default=None)
    if text is None or (text.encoding == "cp1252" and text.chaos >= _MOST_CHAOS):
        raise DsenseError(
            f"{path}: not text in UTF-8, UTF-16 or Windows-1252. If it is text, {fix}"
        )
    if text.encoding == "cp1252" and notes is not None:
        notes.append(f"Read {path} as Windows-1252. If its accented letters come out wrong, {fix}")
    return io.StringIO(str(text), newline=None).read()


def read_lines(path: Path) -> Iterator[bytes]:
    """The lines that are not blank, of a large file that may be gzipped."""
    with path.open("rb") as file:
        is_gzipped = file.read(len(GZIP_START)) == GZIP_START
        file.seek(0)
        yield from filter(bytes.strip, gzip.GzipFile(fileobj=file) if is_gzipped else file)


def file_content(name: str, text: str, errors: str = "surrogateescape") -> bytes:
    """The bytes of a UTF-8 file. They are gzipped if its `name` ends in .gz."""
    content = text.encode(errors=errors)
    return gzip.compress(content, mtime=0) if name.lower().endswith(".gz") else content


class Header(NamedTuple):
    """The header row. `n_titles` lines come before it. `names` has each cell's `column_name`."""

    n_titles: int
    separator: str
    raw: list[str]
    names: list[str]


def find_header(text: str, kinds: Sequence[Sequence[str]]) -> Header | None:
    """Find the first line that has all the columns of one of the `kinds`, with any separator."""
    for number, line in enumerate(text.split("\n", _TITLE_LINES)[:_TITLE_LINES]):
        for separator in _SEPARATORS:
            raw = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
            names = list(map(column_name, raw))
            if any(set(required) <= set(names) for required in kinds):
                return Header(number, separator, raw, names)
    return None


@dataclass(frozen=True)
class Table:
    """A CSV or TSV file. `rows` has the tidied cells by position, such as "line 3", and column.

    `damaged` has the lines that cannot be split into the header's columns.
    """

    path: Path
    header: Header
    rows: dict[str, dict[str, str]]
    raw_rows: dict[str, list[str]]  # as they were written
    damaged: list[Failure]
    dialect: Mapping[str, Any]

    @classmethod
    def parse(cls, path: Path, text: str, kinds: Sequence[Sequence[str]]) -> "Table":
        """Parse the `text` of the file at `path`. `kinds` is as for `find_header`."""
        lines = io.StringIO(text).readlines()
        if not (header := find_header(text, kinds)):
            start = f"it starts with {lines[0].strip()[:80]!r}" if lines else "it is empty"
            raise NoHeaderError(
                f"{path}: no header row with the columns {' and '.join(kinds[0])}; {start}. "
                f"Give a CSV file with these columns, another manifest, an audio file or a folder."
            )
        n_titles, separator, _, names = header
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # for hours of transcript
        if repeated := {name for name in names if name and names.count(name) > 1}:
            raise DsenseError(f"{path}: two columns are named {min(repeated)!r}. Rename one.")
        dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
        if separator == "\t" and not _has_quoting(lines[n_titles:], names):
            dialect = {"delimiter": separator, "quoting": csv.QUOTE_NONE, "quotechar": None}
        rows, raw_rows, damaged = {}, {}, []
        for position, raw in _split(lines, header, dialect):
            if isinstance(raw, csv.Error):
                cause = (
                    f"{path}, {position}: {raw}. If a cell holds {separator!r} or a quotation "
                    f"mark, put the cell in quotation marks, and write each mark in it twice."
                )
                damaged.append(Failure(position, cause))
                continue
            cells = [_unquoted(cell.strip()) for cell in raw]
            if any(cells) and list(map(column_name, raw)) != names:
                named = itertools.zip_longest(names, cells, fillvalue="")
                rows[position] = {name: cell for name, cell in named if name}
                raw_rows[position] = raw[: len(names)]
        return cls(path, header, rows, raw_rows, damaged, dialect)

    def with_points(self, row: Mapping[str, str]) -> dict[str, str]:
        """A row's cells, with a point for each decimal comma."""
        return {**row, **{name: row[name].replace(",", ".") for name in self._with_commas}}

    @cached_property
    def _with_commas(self) -> list[str]:
        """The columns of numbers, if a spreadsheet saved them with decimal commas. It then puts
        semicolons between cells. Beside a number with a point, a comma may group thousands."""
        numeric = []
        for name in filter(None, self.header.names) if self.header.separator == ";" else ():
            cells = [x[name] for x in self.rows.values() if x[name].lower() not in NO_NUMBER]
            if all(_NUMBER.fullmatch(cell.replace(",", ".")) for cell in cells):
                if any("." in cell for cell in cells):
                    return []
                numeric.append(name)
        return numeric

    def rewritten(self, changes: Mapping[str, Mapping[str, str]]) -> bytes:
        """The file's new content. It has the rows in `changes`, which gives their new cells."""
        names = self.header.names
        changed = dict.fromkeys(name for new in changes.values() for name in new)
        added = [name for name in changed if name not in names]
        table = csv.writer(text := io.StringIO(), lineterminator="\n", **self.dialect)
        table.writerow(self.header.raw + added)
        for position, new in changes.items():
            cells = itertools.zip_longest(names + added, self.raw_rows[position], fillvalue="")
            table.writerow(new.get(name, cell) for name, cell in cells)
        return file_content(self.path.name, text.getvalue())


def _split(
    lines: list[str], header: Header, dialect: Mapping[str, Any]
) -> Iterator[tuple[str, list[str] | csv.Error]]:
    """Each row's position and cells. After a bad row, reading goes on at the very next line."""
    start, n_columns = header.n_titles + 1, len(header.names)
    while start < len(lines):
        reader = csv.reader(map(lines.__getitem__, range(start, len(lines))), **dialect)
        first = start
        try:
            for raw in reader:
                if any(_swallows_a_row(cell, header.separator, n_columns) for cell in raw):
                    raise csv.Error("a quotation mark is never closed")
                if any(map(str.strip, raw[n_columns:])):
                    raise csv.Error(f"{len(raw)} cells under {n_columns} columns")
                yield f"line {start + 1}", raw
                start = first + reader.line_num
        except csv.Error as error:
            yield f"line {start + 1}", error
            start += 1


def _has_quoting(lines: list[str], names: list[str]) -> bool:
    """Spreadsheets quote the cells of a TSV file. Scripts and Common Voice do not."""
    if '"' in lines[0]:
        return True
    if not any(re.search(r'(^|\t)"', line) for line in lines):
        return False
    try:
        rows = list(csv.reader(lines, delimiter="\t", strict=True))
    except csv.Error:
        return False
    if not {"path", "sentence"} <= set(names):
        return True
    # A sentence may really be in quotation marks. It was quoted if only that makes the rows whole.
    plain = [line.split("\t") for line in lines if line.strip()]
    return {len(row) for row in rows if row} == {len(names)} != set(map(len, plain))


def column_name(cell: str) -> str:
    """A header cell in lower case, with _ for spaces."""
    return "_".join(_unquoted(cell.strip()).lower().split())


def _swallows_a_row(cell: str, separator: str, n_columns: int) -> bool:
    later_lines = cell.split("\n")[1:]
    return any(
        line.count(separator) >= n_columns - 1 and _FILE_NAME.search(line) for line in later_lines
    )


def _quoted(value: object) -> object:
    is_formula = isinstance(value, str) and _FORMULA.match(value)
    return f"'{value}" if is_formula and not math.isfinite(number_in(str(value))) else value


def _unquoted(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
