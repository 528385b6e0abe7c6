"""Errors whose message is meant for the user: each names the file, the cause and the fix."""

import errno
import logging
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TypeVar

Result = TypeVar("Result")


class DsenseError(Exception):
    """A command cannot go on."""


class AudioError(DsenseError):
    """One recording cannot be used; the rest of a corpus can."""


class ArrayError(DsenseError, ValueError, TypeError):
    """An array is not audio as dsense takes it."""


class MemberError(DsenseError):
    """One enhancer failed on one recording; the others can go on."""


class StoreError(DsenseError):
    """A mask store is not what it should be."""


class UnreachableError(DsenseError):
    """An object store is down, or refuses the credentials."""


class DeviceError(DsenseError):
    """A GPU was asked for, and cannot be used."""


@dataclass(frozen=True, order=True)
class Failure:
    """An item that a command gave up on."""

    id: str
    cause: str

    @classmethod
    def of(cls, item: str, error: Exception) -> "Failure":
        """An error that would fail every other item too is not this one's, so it is raised."""
        if is_fatal(error):
            raise error
        expected = isinstance(error, DsenseError)
        return cls(item, str(error) if expected else f"{type(error).__name__}: {error}")


def attempt(function: Callable[..., Result], item: object, *shared: object) -> Result | Exception:
    """Raises only what would stop every other item too."""
    try:
        return function(item, *shared)
    except Exception as error:
        if is_fatal(error):
            raise
        if not isinstance(error, DsenseError | OSError):  # a bug, perhaps in a user's plug-in
            logging.getLogger("dsense").exception("A task failed:")
        return error


def is_fatal(error: BaseException) -> bool:
    """Whether every other item would fail too."""
    return isinstance(error, UnreachableError | DeviceError) or is_disk_full(error)


def is_system_error(error: BaseException) -> bool:
    """Whether the operating system raised it, or raised the error that it stands for."""
    return any(isinstance(x, OSError) and x.errno for x in (error, error.__context__))


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def how_to_install(extra: str) -> str:
    return f'install the extra, on the workers too: pip install "dsense[{extra}]"'


def require_extra(purpose: str, extra: str, *packages: str) -> None:
    if missing := [each for each in packages if not find_spec(each)]:
        raise DsenseError(f"{purpose} needs {missing[0]}, so {how_to_install(extra)}")
