"""Saying which of dsense's extras is missing."""

from importlib.util import find_spec

from dsense.errors import DsenseError


def how_to_install(extra: str) -> str:
    return f'install the extra, on the workers too: pip install "dsense[{extra}]"'


def require_extra(purpose: str, extra: str, *packages: str) -> None:
    if missing := [each for each in packages if not find_spec(each)]:
        raise DsenseError(f"{purpose} needs {missing[0]}, so {how_to_install(extra)}")
