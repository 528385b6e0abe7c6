"""Settings that are checked once and then frozen, and messages for users' mistakes in them."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from dsense.errors import DsenseError

Words = str | Sequence[str]
"""An option that can be repeated."""

ANY_CASE = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)


def _one_or_more(value: object) -> list[object]:
    items = value if isinstance(value, list | tuple) else [value]
    if not items:
        raise ValueError("give one or more")
    return [each.lower() if isinstance(each, str) else each for each in items]


ONE_OR_MORE = BeforeValidator(_one_or_more)
"""Lets a setting be one value or a list, in any letter case."""


def listed(words: Words) -> list[str]:
    """The values of an option that can be repeated, as a list."""
    return [words] if isinstance(words, str) else list(words)


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """Say that `name` is not a known `kind`, and suggest the nearest name that is.

    >>> unknown("stacker", "medain", ["mean", "median"])
    "unknown stacker 'medain'. Did you mean 'median'?"
    """
    choices = list(known)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."
    return f"unknown {kind} {name!r}. {hint}"


class Settings(BaseModel):
    """Base of everything that a pipeline file can set."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any], where: str) -> Self:
        """Check `values`. A mistake raises `DsenseError`, whose message starts with `where`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = "; ".join(cls._explain(problem) for problem in error.errors())
            raise DsenseError(f"{where}: {problems}") from None

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            return unknown("setting", key, cls.model_fields)
        if problem["type"] == "literal_error":
            known = re.findall(r"'(.*?)'", problem["ctx"]["expected"])
            return unknown(problem["loc"][0], problem["input"], known)
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "missing":
            return f"{key} is missing"
        return f"{key} = {problem['input']!r}: {message}" if key else message
