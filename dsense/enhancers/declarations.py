"""Converting between a member and its table in a pipeline file, a model or a store."""

from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from dsense.enhancers import ENHANCERS
from dsense.enhancers.base import Enhancer
from dsense.enhancers.command import Command
from dsense.enhancers.folder import Folder
from dsense.enhancers.function import Function
from dsense.enhancers.onnx_member import Onnx
from dsense.enhancers.outside import Absent, Outside
from dsense.errors import DsenseError
from dsense.fs.paths import is_path, joined
from dsense.settings import unknown

ENTRY_POINT_GROUP = "dsense.enhancers"
_BY_KEY: dict[str, type[Outside]] = {
    "command": Command,
    "function": Function,
    "folder": Folder,
    "onnx": Onnx,
}
_OUTSIDE = "outside"


def declared(name: str, table: dict[str, Any], folder: Path, where: str) -> Enhancer:
    """Build a member from a user's pipeline file in `folder`. Errors start with `where`."""
    for key, kind in _BY_KEY.items():
        if key in table:
            return kind.parse(table, where).located(folder)
    method = str(table.get("method", name)).lower()
    if method in ENHANCERS:
        return saved(name, table, folder, where)
    offered = {each.name.lower(): each for each in entry_points(group=ENTRY_POINT_GROUP)}
    if method not in offered:
        raise DsenseError(
            f"{where}: {unknown('enhancer', method, [*ENHANCERS, *offered])} "
            f"To use your own enhancer, give its command, function, folder or onnx file."
        )
    entry = offered[method]
    settings = {key: value for key, value in table.items() if key != "method"}
    settings["function"] = f"{entry.module}:{entry.attr}"
    settings["revision"] = f"{entry.dist and entry.dist.version} {table.get('revision', '')}"
    return Function.parse(settings, where).located(folder)


def saved(name: str, table: dict[str, Any], folder: Path, where: str) -> Enhancer:
    """Build a member from a model or a store. No table can make this run outside code."""
    settings = dict(table)
    method = str(settings.pop("method", name)).lower()
    kinds: dict[str, type[Enhancer]] = {**ENHANCERS, _OUTSIDE: Absent}
    if method not in kinds:
        raise DsenseError(f"{where}: {unknown('enhancer', method, ENHANCERS)}")
    enhancer = kinds[method].parse(settings, where)
    return enhancer.model_copy(
        update={key: joined(folder, path) for key, path in enhancer if is_path(path)}
    )


def table_of(enhancer: Enhancer) -> dict[str, Any]:
    """Return the JSON values from which `saved` builds this member again."""
    if isinstance(enhancer, Outside | Absent):
        return {"method": _OUTSIDE, **enhancer.identity()}
    method = next(method for method, kind in ENHANCERS.items() if kind is type(enhancer))
    return {"method": method, **enhancer.model_dump(mode="json", exclude_none=True)}
