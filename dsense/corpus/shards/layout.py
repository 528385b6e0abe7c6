"""The fields of a set of shards. `datasets` and lhotse need every shard to have the same ones.

PyArrow is imported at first use, since it is slow to import.
"""

import base64
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Layout:
    """The names of the fields of audio, and the Arrow `types` of the others."""

    sounds: list[str] = field(default_factory=list)
    types: dict[str, Any] = field(default_factory=dict)

    def add(self, sounds: Iterable[str], values: Mapping[str, object]) -> None:
        """Make room for one record."""
        self.merge(Layout(list(sounds), {name: _type_of(x) for name, x in values.items()}))

    def merge(self, other: "Layout") -> None:
        self.sounds += (name for name in other.sounds if name not in self.sounds)
        for name, type in other.types.items():
            self.types[name] = _common_type(self.types.get(name, type), type)

    def as_json(self) -> list[Any]:
        if not self.types:
            return [self.sounds, ""]
        import pyarrow as pa

        return [self.sounds, base64.b64encode(pa.schema(self.types).serialize()).decode()]

    @classmethod
    def from_json(cls, sounds: list[str], types: str) -> "Layout":
        if not types:
            return cls(list(sounds))
        import pyarrow as pa

        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(types)))
        return cls(list(sounds), {each.name: each.type for each in schema})


def _type_of(value: object) -> Any:
    """A value that fits no type, such as a list of both numbers and text, is kept as JSON text."""
    import pyarrow as pa

    try:
        type = pa.scalar(value).type
    except (pa.ArrowException, OverflowError, RecursionError, TypeError, ValueError):
        return pa.string()
    return pa.string() if "struct<>" in str(type) else type  # Parquet has no empty structs


def _common_type(first: Any, second: Any) -> Any:
    import pyarrow as pa

    if first == second:
        return first
    try:
        schemas = [pa.schema({"": each}) for each in (first, second)]
        return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except pa.ArrowException:
        return pa.string()
