"""Registries of named parts, which other packages extend through entry points."""

import inspect
from collections.abc import Iterator, Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeVar

from dsense.errors import DsenseError

Part = TypeVar("Part")


class Registry(Mapping[str, type[Part]]):
    """dsense's own subclasses of `base`, then those in the entry-point `group`, by lower-case name.

    A plug-in is imported only when its name is looked up. It cannot replace a built-in part.
    """

    def __init__(self, group: str, base: Any, built_in: Mapping[str, type[Part]]) -> None:
        self.group, self.built_in, self._base = group, built_in, base

    def __getitem__(self, name: str) -> type[Part]:
        if name in self.built_in:
            return self.built_in[name]
        entry = self._offered()[name]
        title = f"The plug-in {name} ({entry.value}, in the entry-point group {self.group})"
        try:
            part = entry.load()
        except (Exception, SystemExit) as error:  # importing another package can raise anything
            raise DsenseError(f"{title} cannot be imported: {error!r}. Reinstall it.") from error
        if not (isinstance(part, type) and issubclass(part, self._base)):
            base = f"{self._base.__module__}.{self._base.__name__}"
            raise DsenseError(f"{title} must be a subclass of {base}.")
        if inspect.isabstract(part):
            missing = ", ".join(sorted(vars(part)["__abstractmethods__"]))
            raise DsenseError(f"{title} is not complete. It must define {missing}.")
        return part

    def __iter__(self) -> Iterator[str]:
        yield from self.built_in
        yield from (name for name in self._offered() if name not in self.built_in)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def name_of(self, part: type) -> str:
        """The name under which the class `part` is registered."""
        for name, own in self.built_in.items():
            if own is part:
                return name
        for name, entry in self._offered().items():
            if entry.attr == part.__name__ and self[name] is part:
                return name
        raise DsenseError(
            f"{part.__name__} is not registered, so a saved model could not find it again. Offer "
            f"it in the entry-point group {self.group} of an installed package."
        )

    def _offered(self) -> dict[str, EntryPoint]:
        return {entry.name.lower(): entry for entry in entry_points(group=self.group)}
