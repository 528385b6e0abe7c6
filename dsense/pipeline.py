"""Pipelines: an STFT, some enhancers and a stacker, from a TOML file."""

import os
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dsense.audio.blocks import BLOCK_SECONDS
from dsense.enhancers import Enhancer, declarations
from dsense.enhancers.outside import Absent
from dsense.errors import DsenseError
from dsense.scores.summary import AVERAGE, NOISY, ORACLE, RATIO_ORACLE, STACKER
from dsense.settings import unknown
from dsense.stackers import STACKERS, Stacker
from dsense.stft import Stft

Declare = Callable[[str, dict[str, Any], Path, str], Enhancer]

DEFAULT_PIPELINE = "ensemble-2013"
_PACKAGE = Path(__file__).parent
# A wheel has the pipelines inside the package; a clone, beside it.
_BUNDLED = [_PACKAGE / "pipelines", _PACKAGE.parent / "pipelines"]
_TABLES = ("stft", "enhancers", "stacker", "variants")
_SYSTEMS = (NOISY, AVERAGE, STACKER, ORACLE, RATIO_ORACLE)


@dataclass(frozen=True)
class Pipeline:
    """`variants` are other stackers for `run` to compare. Stores and models do not keep them."""

    name: str
    stft: Stft
    enhancers: Mapping[str, Enhancer]
    stacker: Stacker
    variants: Mapping[str, "Pipeline"] = field(default_factory=dict)

    @classmethod
    def load(cls, name_or_path: "str | os.PathLike[str] | Pipeline") -> "Pipeline":
        if isinstance(name_or_path, Pipeline):
            return name_or_path
        path = _find(Path(name_or_path))
        try:
            tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise DsenseError(f"{path}: not a TOML file in UTF-8 ({error}).") from None
        return cls.from_tables(path.stem, tables, path, declarations.declared)

    @classmethod
    def from_tables(
        cls,
        name: str,
        tables: Mapping[str, Any],
        origin: Path,
        member: Declare = declarations.saved,
    ) -> "Pipeline":
        """Check a parsed file. Paths in it are relative to the file `origin`.

        By default the tables are a model's or a store's, and cannot declare outside members.
        """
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
        enhancers = {name: _member(name, table, origin, member) for name, table in members.items()}
        where = f"{origin}, [stacker]"
        stacker = _stacker(tables.get("stacker", {}), where).located(origin.parent)
        plain = cls(name, stft, enhancers, stacker)
        listed = _table(tables.get("variants", {}), f"{origin}, [variants]")
        variants = {name: _variant(plain, name, table, origin) for name, table in listed.items()}
        return replace(plain, variants=variants)

    def with_only(self, name: str) -> "Pipeline":
        """This pipeline's framing with one member: its own of that name, or one at its defaults."""
        name = name.lower()
        member = self.enhancers.get(name) or declarations.declared(
            name, {}, Path.cwd(), "--enhancer"
        )
        return replace(self, name=name, enhancers={name: member})

    def with_outside_members_of(self, declared: "Pipeline") -> "Pipeline":
        """Fill in the members that a model only names."""
        members = {
            name: declared.enhancers.get(name, member) if isinstance(member, Absent) else member
            for name, member in self.enhancers.items()
        }
        return replace(self, enhancers=members)

    def check(self) -> None:
        """Refuse, before any work, a member that cannot run."""
        for name, enhancer in self.enhancers.items():
            try:
                enhancer.check()
            except DsenseError as error:
                raise DsenseError(f"The member {name} cannot run: {error}") from None

    def tables(self) -> dict[str, Any]:
        """JSON values that `from_tables` reads back, with every default filled in."""
        method = next(method for method, kind in STACKERS.items() if kind is type(self.stacker))
        return {
            "stft": self.stft.model_dump(),
            "enhancers": {
                name: declarations.table_of(each) for name, each in self.enhancers.items()
            },
            "stacker": {"method": method, **self.stacker.model_dump(mode="json")},
        }

    def recipes(self) -> dict[str, dict[str, Any]]:
        """For each member, all but the audio that its output depends on."""
        return {
            name: {"method": declarations.table_of(enhancer)["method"], **enhancer.identity()}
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


def _member(name: str, table: object, origin: Path, declare: Declare) -> Enhancer:
    where = f"{origin}, [enhancers.{name}]"
    _check_name(name, _SYSTEMS, where)
    return declare(name, _table(table, where), origin.parent, where)


def _variant(plain: Pipeline, name: str, table: object, origin: Path) -> Pipeline:
    where = f"{origin}, [variants.{name}]"
    _check_name(name, [*_SYSTEMS, *plain.enhancers], where)
    settings = _table(table, where)
    members = settings.pop("members", list(plain.enhancers))
    if not isinstance(members, list) or not members:
        raise DsenseError(f'{where}: members must be a list of names, such as ["logmmse"].')
    members = [str(each).lower() for each in members]
    if strangers := [each for each in members if each not in plain.enhancers]:
        raise DsenseError(f"{where}: {unknown('member', strangers[0], plain.enhancers)}")
    stacker = _stacker(settings, where).located(origin.parent)
    return Pipeline(name, plain.stft, {each: plain.enhancers[each] for each in members}, stacker)


def _check_name(name: str, taken: Sequence[str], where: str) -> None:
    if name in taken or not re.fullmatch(r"\w[\w.+-]*", name):
        raise DsenseError(
            f"{where}: choose another name, of letters, digits and hyphens; "
            f"{', '.join(taken)} are taken."
        )


def _stacker(table: object, where: str) -> Stacker:
    settings = _table(table, where)
    method = str(settings.pop("method", "linear-svm")).lower()
    if method not in STACKERS:
        raise DsenseError(f"{where}: {unknown('stacker', method, STACKERS)}")
    return STACKERS[method].parse(settings, where)
