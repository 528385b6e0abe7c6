"""The condition of `--where`, which selects the rows of a manifest.

A condition is split into symbols and operands. Python's parser arranges the symbols, with a
numbered name in place of each operand, so it never sees the user's text. Nothing is run as code.
"""

import ast
import functools
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from dsense.errors import DsenseError
from dsense.fs.tables import NO_NUMBER, number_in
from dsense.settings import unknown

MOST_CHARACTERS = 100_000
MOST_DEPTH = 50

_SYMBOLS = {
    **{each: each for each in ("<", "<=", ">", ">=", "==", "!=", "(", ")", ",")},
    **{each: each for each in ("and", "or", "not", "in")},
    **{"=": "==", "<>": "!=", "≠": "!=", "≤": "<=", "≥": ">=", "[": "(", "]": ")"},
    **{"&&": "and", "&": "and", "||": "or", "|": "or", "!": "not"},
}
# Word processors and chat programs turn quotation marks into curly ones.
_SINGLE, _DOUBLE = "'\u2018\u2019", '"\u201c\u201d\u201e'
_WORD = rf"[^\s<>=!≠≤≥()\[\],&|`*;{_SINGLE}{_DOUBLE}]+"
_KEYWORD = rf"(?:and|or|not|in|is|like|between)(?!{_WORD})"
_TOKEN = re.compile(
    rf"""(?P<text>'(?:[^']|'')*'|"(?:[^"]|"")*"
        |[{_SINGLE}][^{_SINGLE}]*[{_SINGLE}]|[{_DOUBLE}][^{_DOUBLE}]*[{_DOUBLE}])
    |(?P<name>`[^`]+`)
    |(?P<symbol>{_KEYWORD}|[<>=!]=|<>|&&|\|\|)
    |(?P<words>{_WORD}(?:\s+(?!{_KEYWORD}){_WORD})*)
    |\S""",
    re.IGNORECASE | re.VERBOSE,
)
_RELATIONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
# A number whose mark may separate thousands, and one that shows the other mark to be the decimal.
_MIXED_MARKS = [
    (re.compile(r"-?[1-9]\d{0,2},\d{3}"), re.compile(r"-?\d+\.\d+")),
    (re.compile(r"-?[1-9]\d{0,2}\.\d\d0"), re.compile(r"-?\d+,\d+")),
]
_TRUTHS = {"true": 1, "false": 0}
_EXAMPLE = "Write comparisons such as: snr_db > 5 and language in ('en', 'de')"

Row = Mapping[str, str]
Verdict = bool | None
"""None means unknown, as in SQL: a cell that was needed has no value."""


class ConditionError(DsenseError):
    """A condition cannot be read, or does not fit a manifest."""

    def __init__(self, message: str) -> None:
        super().__init__(f"--where: {message.removeprefix('--where: ')}")  # pickle calls this again


@dataclass(frozen=True)
class Condition:
    """A parsed condition. `columns` has the columns that it names, as `column_key` spells them.

    >>> condition = Condition.parse("SNR dB > 5 AND language = 'en'")
    >>> condition.columns, condition.holds({"snr_db": "7,5", "language": "en"})
    (('snr_db', 'language'), True)
    """

    text: str
    columns: tuple[str, ...]
    _test: "_Test"

    @classmethod
    def parse(cls, text: str) -> "Condition":
        if len(text) > MOST_CHARACTERS:
            raise ConditionError(
                f"the condition is longer than {MOST_CHARACTERS:,} characters. "
                f"Mark the rows in a column of the manifest, and select by that column."
            )
        parser = _Parser(text)
        test = parser.parse()
        return cls(text, tuple(parser.columns), test)

    def check_columns(self, known: Iterable[str]) -> None:
        """Raise `ConditionError` if the condition names a column that is not among `known`."""
        keys = dict.fromkeys(map(column_key, known))
        for name in self.columns:
            if name not in keys:
                raise ConditionError(
                    f"{unknown('column', name, keys)} If it is a value, put text in quotation "
                    f"marks, and write a number without a unit."
                )

    def holds(self, row: Row) -> bool:
        """Whether to keep a row. A column that it lacks counts as an empty cell.

        Raises `ConditionError` if a cell that is compared with a number holds text.
        """
        cells = {column_key(name): cell for name, cell in row.items()}
        return self._test(cells) is True


@functools.lru_cache(4096)
def column_key(name: str) -> str:
    """A column's name in lower case, with _ for spaces and hyphens."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def _number(text: str) -> float:
    """NaN if `text` is no number. True is 1 and false is 0."""
    if re.fullmatch(r"-?[0-9]{1,300}", text):
        return int(text)  # a float would confuse long ids
    return _TRUTHS.get(text.lower(), number_in(text, loosely=True))


@dataclass(frozen=True)
class _Column:
    key: str

    def text(self, row: Row) -> str:
        return row.get(self.key, "").strip()

    def number(self, row: Row) -> float | None:
        if (cell := self.text(row)).lower() in NO_NUMBER:
            return None
        if math.isnan(number := _number(cell)):
            raise ConditionError(
                f"the column {self.key!r} is compared with a number, but it holds "
                f"{cell[:80]!r}. Correct that cell, or put the value in quotation marks to "
                f"compare it as text."
            )
        for grouped, decimal in _MIXED_MARKS:
            if grouped.fullmatch(cell) and any(map(decimal.fullmatch, row.values())):
                raise ConditionError(
                    f"the column {self.key!r} holds {cell!r}, but its row also has another "
                    f"decimal mark. Save the numbers without thousands separators."
                )
        return number


_Operand = _Column | str | float


@dataclass(frozen=True)
class _Comparison:
    relation: Callable[[Any, Any], bool]
    sides: tuple[_Operand, _Operand]
    is_numeric: bool | None  # None between two columns, where the cells decide

    def __call__(self, row: Row) -> Verdict:
        values: list[Any] = [x.text(row) if isinstance(x, _Column) else x for x in self.sides]
        is_order = self.relation not in (operator.eq, operator.ne)
        is_numeric = self.is_numeric
        if is_numeric is None:
            is_numeric = (any if is_order else all)(not math.isnan(_number(x)) for x in values)
        if is_numeric:
            values = [x.number(row) if isinstance(x, _Column) else x for x in self.sides]
        if None in values or (is_order and "" in values):
            return None
        return self.relation(*values)


@dataclass(frozen=True)
class _Membership:
    column: _Column
    values: frozenset[str | float]
    is_numeric: bool

    def __call__(self, row: Row) -> Verdict:
        value = self.column.number(row) if self.is_numeric else self.column.text(row)
        return None if value is None else value in self.values


@dataclass(frozen=True)
class _Negation:
    test: "_Test"

    def __call__(self, row: Row) -> Verdict:
        verdict = self.test(row)
        return None if verdict is None else not verdict


@dataclass(frozen=True)
class _Junction:
    """One test that gives `decisive` settles it: True for `or`, and False for `and`."""

    decisive: bool
    tests: tuple["_Test", ...]

    def __call__(self, row: Row) -> Verdict:
        result: Verdict = not self.decisive
        for test in self.tests:
            if (verdict := test(row)) is self.decisive:
                return verdict
            if verdict is None:
                result = None
        return result


_Test = _Comparison | _Membership | _Negation | _Junction


class _Parser:
    def __init__(self, text: str) -> None:
        self.columns: dict[str, None] = {}
        self._text = text
        self._operands: dict[str, _Operand] = {}

    def parse(self) -> _Test:
        source = " ".join(map(self._translated, _TOKEN.finditer(self._text)))
        if source.count("(") != source.count(")"):
            raise self._error("its parentheses do not match")
        try:
            tree = ast.parse(source, mode="eval")
        except (RecursionError, MemoryError):
            raise self._too_deep() from None
        except SyntaxError as error:
            if "nested" in error.msg:
                raise self._too_deep() from None
            raise self._error("a part is missing or out of place") from None
        return self._test(tree.body, 0)

    def _translated(self, token: re.Match[str]) -> str:
        """A symbol as Python spells it, or the name that stands for an operand."""
        typed = token.group()
        operand: _Operand
        if symbol := _SYMBOLS.get(typed.lower()):
            return symbol
        if token.lastgroup == "text":
            operand = typed[1:-1].replace(2 * typed[0], typed[0])
        elif token.lastgroup == "name":
            operand = _Column(column_key(typed[1:-1]))
        elif token.lastgroup == "words" and typed.lower() in NO_NUMBER - {"na"}:
            raise self._error(f"{typed} is not a value. To find empty cells, compare with ''")
        elif token.lastgroup == "words":
            number = _number(typed)
            operand = _Column(column_key(typed)) if math.isnan(number) else number
        elif typed in f"{_SINGLE}{_DOUBLE}`":
            raise self._error("a quotation mark is never closed")
        else:
            raise self._error(f"{typed!r} is not supported")
        self._operands[name := f"x{len(self._operands)}"] = operand
        return name

    def _test(self, node: ast.expr, depth: int) -> _Test:
        if depth > MOST_DEPTH:
            raise self._too_deep()
        match node:
            case ast.BoolOp(op, values):
                tests = tuple(self._test(each, depth + 1) for each in values)
                return _Junction(isinstance(op, ast.Or), tests)
            case ast.UnaryOp(ast.Not(), operand):
                return _Negation(self._test(operand, depth + 1))
            case ast.Compare(left, [ast.In() | ast.NotIn() as op], [right]):
                test = self._membership(left, right)
                return test if isinstance(op, ast.In) else _Negation(test)
            case ast.Compare(left, ops, others) if all(type(op) in _RELATIONS for op in ops):
                sides = self._with_a_column([left, *others])
                chain = zip(ops, sides, sides[1:], strict=False)
                return _Junction(False, tuple(self._comparison(*each) for each in chain))
            case ast.Tuple([_, *_]):
                raise self._error(
                    "a comma belongs only in a list. Write numbers as 7000 or 0.5, and join "
                    "comparisons with 'and' or 'or'"
                )
        raise self._error("each part must compare a column with something")

    def _comparison(self, op: ast.cmpop, *sides: _Operand) -> _Comparison:
        relation = _RELATIONS[type(op)]
        if relation not in (operator.eq, operator.ne):  # as text, '10' would be less than '5'
            sides = tuple(
                _number(x) if isinstance(x, str) and not math.isnan(_number(x)) else x
                for x in sides
            )
        values = [each for each in sides if not isinstance(each, _Column)]
        if len(values) == 2:
            raise self._error("each part must compare a column with something")
        is_numeric = not isinstance(values[0], str) if values else None
        return _Comparison(relation, (sides[0], sides[1]), is_numeric)

    def _membership(self, left: ast.expr, right: ast.expr) -> _Membership:
        [column] = self._with_a_column([left])
        items = [
            self._operand(x) for x in (right.elts if isinstance(right, ast.Tuple) else [right])
        ]
        values = frozenset(each for each in items if not isinstance(each, _Column))
        if not isinstance(column, _Column) or any(isinstance(x, _Column) for x in items):
            raise self._error("in needs a column, and then a list of numbers or of quoted text")
        if len(kinds := {not isinstance(each, str) for each in values}) != 1:
            raise self._error("a list must hold either numbers or quoted text")
        return _Membership(column, values, kinds.pop())

    def _with_a_column(self, nodes: list[ast.expr]) -> list[_Operand]:
        """The operands. If none is a column, the first quoted one is, as in SQL: "snr db" > 5."""
        operands = list(map(self._operand, nodes))
        if not any(isinstance(each, _Column) for each in operands):
            for place, each in enumerate(operands):
                if isinstance(each, str):
                    operands[place] = _Column(column_key(each))
                    break
        self.columns |= {each.key: None for each in operands if isinstance(each, _Column)}
        return operands

    def _operand(self, node: ast.expr) -> _Operand:
        if not isinstance(node, ast.Name):
            raise self._error("only columns, numbers and quoted text can be compared")
        return self._operands[node.id]

    def _error(self, cause: str) -> ConditionError:
        shown = self._text if len(self._text) <= 200 else f"{self._text[:200]}..."
        return ConditionError(f"cannot read {shown!r}: {cause}. {_EXAMPLE}")

    def _too_deep(self) -> ConditionError:
        return self._error(f"it is nested more than {MOST_DEPTH} levels deep")
