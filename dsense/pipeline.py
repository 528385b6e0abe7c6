"""Pipelines: an STFT, some enhancers and a stacker, from a TOML file."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from dsense.audio.blocks import BLOCK_SECONDS
from dsense.enhancers import ENHANCERS, Enhancer
from dsense.errors import DsenseError
from dsense.scores.summary import NOISY, ORACLE, STACKER
from dsense.settings import Settings, unknown
from dsense.stackers import STACKERS, Stacker
from dsense.stft import Stft

S = TypeVar("S", bound=Settings)

DEFAULT_PIPELINE = "ensemble-2013"
_PACKAGE = Path(__file__).parent
# A wheel has the pipelines inside the package; a clone, beside it.
_BUNDLED = [_PACKAGE / "pipelines", _PACKAGE.parent / "pipelines"]
_TABLES = ("stft", "enhancers", "stacker")


@dataclass(frozen=True)
class Pipeline:
    name: str
    stft: Stft
    enhancers: Mapping[str, Enhancer]
    stacker: Stacker

    @classmethod
    def load(cls, name_or_path: "str | os.PathLike[str] | Pipeline") -> "Pipeline":
        if isinstance(name_or_path, Pipeline):
            return name_or_path
        path = _find(Path(name_or_path))
        try:
            tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise DsenseError(f"{path}: not a TOML file in UTF-8 ({error}).") from None
        return cls.from_tables(path.stem, tables, path)

    @classmethod
    def from_tables(cls, name: str, tables: Mapping[str, Any], origin: Path) -> "Pipeline":
        """Check a parsed file. Paths in it are relative to the file `origin`."""
        tables = _table(tables, str(origin))
        if strangers := sorted(tables.keys() - set(_TABLES)):
            raise DsenseError(f"{origin}: {unknown('table', strangers[0], _TABLES)}")
        where = f"{origin}, [stft]"
        stft = Stft.parse(_table(tables.get("stft", {}), where), where)
        if BLOCK_SECONDS * stft.sample_rate_hz % stft.hop_samples:
            raise DsenseError(f"{where}: hop_samples must divide {BLOCK_SECONDS} s of samples.")
        members = _table(tables.get("enhancers", {}), f"{origin}, [enhancers]")
        if not members:
            raise DsenseError(f"{origin}: no enhancers. Add a table such as [enhancers.logmmse].")
        enhancers = {name: _member(name, table, origin) for name, table in members.items()}
        where = f"{origin}, [stacker]"
        stacker = _part(STACKERS, "stacker", "linear-svm", tables.get("stacker", {}), where)
        return cls(name, stft, enhancers, stacker)

    def with_only(self, enhancer: str) -> "Pipeline":
        """This pipeline's framing, with one enhancer at its default settings."""
        member = _part(ENHANCERS, "enhancer", enhancer, {}, "--enhancer")
        return replace(self, name=enhancer, enhancers={enhancer: member})

    def tables(self) -> dict[str, Any]:
        """JSON values that `from_tables` reads back, with every default filled in."""
        return {
            "stft": self.stft.model_dump(),
            "enhancers": {name: _dump(ENHANCERS, each) for name, each in self.enhancers.items()},
            "stacker": _dump(STACKERS, self.stacker),
        }

    def recipes(self) -> dict[str, dict[str, Any]]:
        """For each member, all but the audio that its output depends on."""
        return {
            name: {"method": _method(ENHANCERS, enhancer), **enhancer.identity()}
            for name, enhancer in self.enhancers.items()
        }


def _find(given: Path) -> Path:
    if given.is_file():
        return given.absolute()
    folder = next(folder for folder in _BUNDLED if folder.is_dir())
    bundled = {path.stem: path for path in sorted(folder.glob("*.toml"))}
    name = given.as_posix().removeprefix("pipelines/").removesuffix(".toml")
    if name not in bundled:
        raise DsenseError(f"{given}: no such file, and {unknown('pipeline', name, bundled)}")
    return bundled[name]


def _table(value: object, where: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise DsenseError(f"{where}: expected a table of settings, not {value!r}.")
    lowered = {key.lower(): item for key, item in value.items()}
    if len(lowered) < len(value):
        raise DsenseError(f"{where}: two keys differ only in letter case. Remove one.")
    return lowered


def _member(name: str, table: object, origin: Path) -> Enhancer:
    where = f"{origin}, [enhancers.{name}]"
    if name in (NOISY, STACKER, ORACLE) or not re.fullmatch(r"\w[\w.+-]*", name):
        raise DsenseError(
            f"{where}: choose another name, of letters, digits and hyphens; "
            f"{NOISY}, {STACKER} and {ORACLE} are taken."
        )
    enhancer = _part(ENHANCERS, "enhancer", name, table, where)
    files = {key: origin.parent / path for key, path in enhancer.files().items()}
    return enhancer.model_copy(update=files)


def _part(registry: Mapping[str, type[S]], kind: str, default: str, table: object, where: str) -> S:
    settings = _table(table, where)
    method = str(settings.pop("method", default)).lower()
    if method not in registry:
        raise DsenseError(f"{where}: {unknown(kind, method, registry)}")
    return registry[method].parse(settings, where)


def _method(registry: Mapping[str, type], part: Settings) -> str:
    return next(method for method, kind in registry.items() if kind is type(part))


def _dump(registry: Mapping[str, type], part: Settings) -> dict[str, Any]:
    return {"method": _method(registry, part), **part.model_dump(mode="json", exclude_none=True)}
