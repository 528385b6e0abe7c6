"""Each shard file's stamp when its cells were last found whole, so that they need no reading."""

import json
from collections.abc import Iterable, Mapping

from dsense.places import files_below, remove
from dsense.storage import read_cache, write_text
from dsense.store.cells import Cells
from dsense.store.description import LEDGER

_FILE = f"{LEDGER}/shards.json"


class ShardStamps:
    """Losing them costs only time. A file that does not exist has an empty stamp."""

    def __init__(self, cells: Cells) -> None:
        self._cells, self._is_saved = cells, True
        self._known: dict[str, str] = read_cache(cells.path / _FILE)
        self._present = {
            f"{variable}/{name}": stamp
            for variable in {layer.variable for layer in cells.places}
            for name, stamp in files_below(cells.path / variable).items()
        }

    def sweep(self) -> None:
        """Delete what killed writers left."""
        for name in [each for each in self._present if each.endswith(".partial")]:
            remove(self._cells.path / name)

    def is_unchanged(self, shard: int) -> bool:
        names = (self._cells.shard_name(shard, layer) for layer in self._cells.places)
        return all(self._known.get(name) == self._present.get(name, "") for name in names)

    def forget(self, shards: Iterable[int]) -> None:
        """Before they are worked on."""
        for shard in shards:
            for layer in self._cells.places:
                if self._known.pop(self._cells.shard_name(shard, layer), None) is not None:
                    self._is_saved = False
        self.save()

    def note(self, stamps: Mapping[str, str]) -> None:
        self._known |= stamps
        self._is_saved = False

    def save(self) -> None:
        if not self._is_saved:
            write_text(self._cells.path / _FILE, json.dumps(self._known))
            self._is_saved = True
