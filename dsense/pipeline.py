"""Pipelines: an STFT, some enhancers, a stacker and a synthesis, from a TOML file."""

import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

from dsense.audio.blocks import BLOCK_SECONDS
from dsense.dsp.stft import Stft
from dsense.enhancers import Enhancer, declarations
from dsense.enhancers.outside import Absent
from dsense.errors import DsenseError
from dsense.fs.paths import PathLike
from dsense.fs.texts import read_text
from dsense.outcome import AVERAGE, NOISY, ORACLE, RATIO_ORACLE, STACKER
from dsense.plugins import Registry
from dsense.settings import ANY_CASE, Settings, unknown
from dsense.stackers import STACKERS, Stacker
from dsense.synthesis import SYNTHESES, Masking, Reconstruction, Synthesis

Declare = Callable[[str, dict[str, Any], Path, str], Enhancer]
Part = TypeVar("Part", bound=Settings)

DEFAULT_PIPELINE = "ensemble-2013"
_PACKAGE = Path(__file__).parent
# A wheel has the pipelines inside the package; a clone, beside it.
_BUNDLED = [_PACKAGE / "pipelines", _PACKAGE.parent / "pipelines"]
_TABLES = ("stft", "enhancers", "stacker", "synthesis", "variants", "figures")
_SYSTEMS = (NOISY, AVERAGE, STACKER, ORACLE, RATIO_ORACLE)


class Figures(Settings):
    """The variants that Weiss & Ellis's figures compare with the stacker.

    `classifier` is another classifier, and `rival` is another kind of mask. `example` is the id of
    the test recording to draw.
    """

    classifier: Annotated[str, ANY_CASE] = ""
    rival: Annotated[str, ANY_CASE] = ""
    example: str = ""


@dataclass(frozen=True)
class Pipeline:
    """The parts that turn noisy audio into enhanced speech, with their settings.

    Only `run` uses `variants` and `figures`. Stores and models do not keep them.
    """

    name: str
    stft: Stft
    enhancers: Mapping[str, Enhancer]
    stacker: Stacker
    synthesis: Synthesis = field(default_factory=Masking)
    variants: Mapping[str, "Pipeline"] = field(default_factory=dict)
    figures: Figures | None = None

    @classmethod
    def load(cls, name_or_path: "PathLike | Pipeline", default_stacker: str = "") -> "Pipeline":
        """Read a TOML file, or a bundled pipeline by its name. A `Pipeline` is only checked.

        `default_stacker` is the method for a file that has no [stacker] table.

        >>> list(Pipeline.load("ensemble-2013").enhancers)
        ['mmse', 'logmmse', 'omlsa', 'vts', 'indirect-vts']
        """
        if isinstance(name_or_path, Pipeline):
            for each in (name_or_path, *name_or_path.variants.values()):
                STACKERS.name_of(type(each.stacker))  # raises if it could not be saved
                SYNTHESES.name_of(type(each.synthesis))
            return name_or_path
        if "://" in str(name_or_path):
            raise DsenseError("A pipeline is a name or a local file, not a URL.")
        path = _find(Path(name_or_path))
        try:
            tables = tomllib.loads(read_text(path))
        except ValueError as error:
            raise DsenseError(f"{path}: not a TOML file ({error}).") from None
        if default_stacker:
            tables = {"stacker": {"method": default_stacker}, **_table(tables, str(path))}
        return cls.from_tables(path.stem, tables, path, declarations.declared)

    @classmethod
    def from_tables(
        cls,
        name: str,
        tables: Mapping[str, Any],
        origin: Path,
        member: Declare = declarations.saved,
    ) -> "Pipeline":
        """Build a pipeline from the tables of the file `origin`. Paths are relative to that file.

        By default the tables come from a model or a store, and cannot declare outside members.
        """
        tables = _table(tables, str(origin))
        if strangers := sorted(tables.keys() - set(_TABLES)):
            raise DsenseError(f"{origin}: {unknown('table', strangers[0], _TABLES)}")
        where = f"{origin}, [stft]"
        stft = Stft.parse(_table(tables.get("stft", {}), where), where)
        if BLOCK_SECONDS * stft.sample_rate_hz % stft.hop_samples:
            raise DsenseError(f"{where}: hop_samples must divide {BLOCK_SECONDS} s of samples.")
        members = _table(tables.get("enhancers", {}), f"{origin}, [enhancers]")
        enhancers = {name: _member(name, table, origin, member) for name, table in members.items()}
        stacker = _part(STACKERS, "stacker", tables.get("stacker", {}), f"{origin}, [stacker]")
        if stacker.needs_members and not members:
            raise DsenseError(f"{origin}: no enhancers. Add a table such as [enhancers.logmmse].")
        where = f"{origin}, [synthesis]"
        synthesis = _part(SYNTHESES, "synthesis", tables.get("synthesis", {}), where)
        plain = cls(name, stft, enhancers, stacker.located(origin.parent), synthesis)
        listed = _table(tables.get("variants", {}), f"{origin}, [variants]")
        variants = {name: _variant(plain, name, table, origin) for name, table in listed.items()}
        figures = _figures(tables["figures"], variants, origin) if "figures" in tables else None
        return replace(plain, variants=variants, figures=figures)

    @property
    def reconstruction(self) -> Reconstruction | None:
        """The synthesis, if it needs a GMM of clean speech."""
        return self.synthesis if isinstance(self.synthesis, Reconstruction) else None

    @property
    def can_spare_a_member(self) -> bool:
        """Whether the stacker uses members, and would still have one if another were left out."""
        return len(self.enhancers) > 1 and self.stacker.needs_members

    def with_only(self, name: str) -> "Pipeline":
        """This pipeline with only the member `name`. A new member gets its default settings."""
        name = name.lower()
        member = self.enhancers.get(name) or declarations.declared(
            name, {}, Path.cwd(), "--enhancer"
        )
        return replace(self, name=name, enhancers={name: member})

    def with_outside_members_of(self, declared: "Pipeline") -> "Pipeline":
        """Take the user's own members, which a saved model only names, from `declared`."""
        members = {
            name: declared.enhancers.get(name, member) if isinstance(member, Absent) else member
            for name, member in self.enhancers.items()
        }
        return replace(self, enhancers=members)

    def require_use_for(self, declared: "Pipeline") -> None:
        """Refuse a pipeline file that a model with this pipeline would ignore."""
        fills_in = any(isinstance(each, Absent) for each in self.enhancers.values())
        if not fills_in and declared.recipes() != self.recipes():
            raise DsenseError(
                f"The model {self.name} has its own members, so the pipeline {declared.name} would "
                f"have no effect. Leave the pipeline out, or train a model on it with `dsense run`."
            )

    def check(self) -> None:
        """Refuse, before any work, a member that cannot run."""
        for name, enhancer in self.enhancers.items():
            try:
                enhancer.check()
            except DsenseError as error:
                raise DsenseError(f"The member {name} cannot run: {error}") from None

    def tables(self) -> dict[str, Any]:
        """JSON values that `from_tables` reads back, with every default filled in."""
        return {
            "stft": self.stft.model_dump(),
            "enhancers": {
                name: declarations.table_of(each) for name, each in self.enhancers.items()
            },
            "stacker": _table_of(self.stacker, STACKERS),
            "synthesis": _table_of(self.synthesis, SYNTHESES),
        }

    def recipes(self) -> dict[str, dict[str, Any]]:
        """For each member, everything that its output depends on, except the audio."""
        return {
            name: {"method": declarations.table_of(enhancer)["method"], **enhancer.identity()}
            for name, enhancer in self.enhancers.items()
        }


def _find(given: Path) -> Path:
    if given.is_file():
        return given.absolute()
    folder = next(folder for folder in _BUNDLED if folder.is_dir())
    bundled = {path.stem: path for path in sorted(folder.glob("*.toml"))}
    # "best" and "pipelines/best.toml" mean the bundled file. "best.toml" means the user's own.
    name = given.stem if given.parent == Path("pipelines") else given.as_posix()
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
    if not isinstance(members, list):
        raise DsenseError(f'{where}: members must be a list of names, such as ["logmmse"].')
    members = [str(each).lower() for each in members]
    if strangers := [each for each in members if each not in plain.enhancers]:
        raise DsenseError(f"{where}: {unknown('member', strangers[0], plain.enhancers)}")
    synthesis = plain.synthesis
    if "synthesis" in settings:
        synthesis = _part(SYNTHESES, "synthesis", settings.pop("synthesis"), where)
    stacker = _part(STACKERS, "stacker", settings, where).located(origin.parent)
    if stacker.needs_members and not members:
        raise DsenseError(f"{where}: no members. Add a table such as [enhancers.logmmse].")
    enhancers = {each: plain.enhancers[each] for each in members}
    return Pipeline(name, plain.stft, enhancers, stacker, synthesis)


def _figures(table: object, variants: Mapping[str, Pipeline], origin: Path) -> Figures:
    where = f"{origin}, [figures]"
    figures = Figures.parse(_table(table, where), where)
    if strangers := sorted({figures.classifier, figures.rival} - {"", *variants}):
        raise DsenseError(f"{where}: {unknown('variant', strangers[0], variants)}")
    return figures


def _check_name(name: str, taken: Sequence[str], where: str) -> None:
    if name in taken or not re.fullmatch(r"\w[\w.+-]*", name):
        raise DsenseError(
            f"{where}: choose another name. Use letters, digits and hyphens. These names are "
            f"taken: {', '.join(taken)}."
        )


def _part(kinds: Registry[Part], noun: str, table: object, where: str) -> Part:
    """Build the stacker or synthesis that the table's "method" names; by default, the first."""
    settings = _table(table, where)
    method = str(settings.pop("method", next(iter(kinds)))).lower()
    if method not in kinds:
        raise DsenseError(
            f"{where}: {unknown(noun, method, kinds)} If it is a plug-in, install the package that "
            f"offers it in the entry-point group {kinds.group}, on the workers too."
        )
    return kinds[method].parse(settings, where)


def _table_of(part: Settings, kinds: Registry) -> dict[str, Any]:
    return {"method": kinds.name_of(type(part)), **part.model_dump(mode="json")}
