"""Telling whether paths stand for the same input, although files move and have several names."""

import functools
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from dsense.fs.content import digest
from dsense.fs.paths import is_remote, is_url
from dsense.fs.spill import DiskSet


def is_gone(source: str) -> bool:
    """Whether nothing is left at a recorded path. A URL never counts as gone."""
    return not (is_url(source) or os.path.lexists(source))


def spellings(input: Path | None, root: Path) -> list[str]:
    """Digests of the ways to write an INPUT's path. Digests, because people share their models.

    A job stays the same if a link to its INPUT changes, or if INPUT and OUT move together.
    """
    if input is None:
        return []
    paths = [str(input.resolve())]
    if not (is_remote(input) or is_remote(root)):
        paths.append(os.path.abspath(input))  # noqa: PTH100 (links must stay)
        with suppress(ValueError):  # on another drive
            paths.append(os.path.relpath(input, root))
    return list(dict.fromkeys(map(digest, paths)))


def identity(path: Path | str) -> str:
    """The same for every name of a file, links included. Empty if there is no such local file."""
    if is_url(text := str(path)):
        return text
    try:
        status = os.stat(text)  # noqa: PTH116 (several times faster)
    except (OSError, ValueError):
        return ""
    return f"{status.st_dev}:{status.st_ino}"


class Files:
    """A set of files, under any of their names. What is added is looked at only once it matters."""

    def __init__(self) -> None:
        self._waiting, self._identities = list[Iterable[Path | str]](), DiskSet()

    def __iadd__(self, paths: Iterable[Path | str]) -> Self:
        self._waiting.append(paths)
        return self

    def __contains__(self, path: Path) -> bool:
        if not (own := identity(path)):
            return False
        while self._waiting:
            self._identities.update(map(identity, self._waiting.pop()))
        return own in self._identities


def resolver() -> Callable[[Path], str]:
    """A quicker `Path.resolve` for many files, which follows the links to each folder once."""
    real = functools.cache(os.path.realpath)

    def resolved(path: Path) -> str:
        if is_remote(path) or path.is_symlink():
            return str(path.resolve())
        folder, name = os.path.split(path)
        return f"{real(folder).rstrip('/')}/{name}"

    return resolved
