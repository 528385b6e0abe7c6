"""Telling whether paths stand for the same input, although files move and have several names."""

import functools
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from dsense.fs.content import digest
from dsense.fs.paths import is_remote, is_url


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


def identity(path: Path) -> object:
    """The same for every name of a file, links included."""
    if is_remote(path):
        return str(path)
    try:
        status = os.stat(path)  # noqa: PTH116 (several times faster)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def resolver() -> Callable[[Path], str]:
    """A quicker `Path.resolve` for many files, which follows the links to each folder once."""
    real = functools.cache(os.path.realpath)

    def resolved(path: Path) -> str:
        if is_remote(path) or path.is_symlink():
            return str(path.resolve())
        folder, name = os.path.split(path)
        return f"{real(folder).rstrip('/')}/{name}"

    return resolved
