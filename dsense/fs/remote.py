"""A URL that behaves as a local path does.

fsspec takes any failed request for a missing file, and takes `[`, `*` and `?` in a folder's name
for a pattern. Here an error is raised, and a name is only a name.
"""

import fnmatch
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import fsspec
from fsspec.utils import tokenize
from upath.extensions import ProxyUPath

_systems: dict[str, Any] = {}


class RemotePath(ProxyUPath):
    @property
    def fs(self) -> Any:
        """One for all threads, because each opens its own connections."""
        # Other processes write here too, so no listing may be remembered.
        options = {**self.storage_options, "use_listings_cache": False}
        token = tokenize(self.protocol, options, fsspec.config.conf, os.getpid())
        if token not in _systems:
            _systems[token] = _system_class(self.protocol)(**options)
        return _systems[token]

    def exists(self, **_: Any) -> bool:
        return self._type() is not None

    def is_file(self) -> bool:
        return self._type() == "file"

    def is_dir(self) -> bool:
        return self._type() == "directory"

    def entries(self) -> dict[str, dict[str, Any]]:
        """fsspec's details of what is in this folder, by name. Empty if it is not a folder."""
        # s3fs would look for a missing folder in its parent, which may be huge or forbidden.
        listing = self.fs.ls(self.path, detail=True) if self.is_dir() else ()
        inside = (x for x in listing if x["name"].rstrip("/") != self.path.rstrip("/"))
        return {x["name"].rstrip("/").rpartition("/")[2]: x for x in inside}

    def page_from(self, names: Sequence[str]) -> tuple[dict[str, dict[str, Any]], int]:
        """Some of the `entries`, and how many of the sorted `names` they would include.

        Only on S3 can a listing start in the middle of a folder.
        """
        if hasattr(self.fs, "page_from"):
            return self.fs.page_from(self.path, names)
        return self.entries(), len(names)

    def names(self) -> Iterable[str]:
        """Those of the `entries`. On S3, they are not all held at once."""
        return self.fs.names_in(self.path) if hasattr(self.fs, "names_in") else self.entries()

    def iterdir(self) -> Iterator[Self]:
        return (self / name for name in self.entries())

    def glob(self, pattern: str, **_: Any) -> Iterator[Self]:
        assert "/" not in pattern, "only the names in one folder are matched"
        return (self / name for name in self.entries() if fnmatch.fnmatchcase(name, pattern))

    def open(self, mode: str = "r", **options: Any) -> Any:  # type: ignore[override]
        return self.fs.open(self.path, mode, **options)

    def read_bytes(self) -> bytes:
        return self.fs.cat_file(self.path)

    def read_text(self, encoding: str | None = None, errors: str | None = None) -> str:  # type: ignore[override]
        return self.fs.read_text(self.path, encoding, errors)

    def _type(self) -> str | None:
        try:
            return self.fs.info(self.path)["type"]
        except FileNotFoundError:
            return None


def _system_class(protocol: str) -> Any:
    registered = fsspec.get_filesystem_class(protocol)  # its error names a missing package
    if registered.__module__ != "s3fs.core":
        return registered
    from dsense.fs.s3 import S3

    return S3
