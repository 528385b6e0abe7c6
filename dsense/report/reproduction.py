"""The command, settings and versions behind a report."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple

from dsense import build
from dsense.metrics import Metric


class Reproduction(NamedTuple):
    command: str
    metrics: Sequence[Mapping[str, Any]]
    versions: Mapping[str, str]

    @classmethod
    def of(
        cls, words: Sequence[object], options: Mapping[str, object], metrics: Sequence[Metric]
    ) -> "Reproduction":
        """An option is a flag if it is a bool, repeated if it is a list, and left out if None."""
        command, versions = ["dsense", *words], build.versions()
        for name, value in options.items():
            for each in value if isinstance(value, list) else [value]:
                if each is not None and each is not False:
                    command += [name] if each is True else [name, each]
        for package in (name for metric in metrics for name in metric.packages()):
            with suppress(PackageNotFoundError):  # installed under another name
                versions[package] = version(package)
        return cls(shlex.join(map(str, command)), [x.identity() for x in metrics], versions)
