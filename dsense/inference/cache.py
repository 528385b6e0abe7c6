"""A mask store as the runner sees it: a cache of arrays that it would otherwise compute."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from numpy.typing import NDArray


class Layer(NamedTuple):
    """One kind of array that a block can have: a store's variable, and a member or a stacker."""

    variable: str
    label: str | None = None

    @property
    def title(self) -> str:
        return " of ".join(filter(None, self))


ORACLE_MASK = Layer("oracle")
NOISY_WAVEFORM = Layer("noisy_waveform")
CLEAN_WAVEFORM = Layer("clean_waveform")


@dataclass(frozen=True, slots=True)
class BlockInfo:
    """What a store knows of one channel of one block. Samples are counted at the store's rate.

    `listed` is false once the INPUT no longer has the block. `fingerprint` is the same for copies
    of one clean recording. `member_files` has a digest for each member that is a folder.
    """

    label: str
    recording: str
    channel: int
    start_sample: int
    n_samples: int
    noisy_digest: str
    clean_digest: str = ""
    fingerprint: str = ""
    listed: bool = True
    columns: Mapping[str, str] = field(default_factory=dict)
    member_files: Mapping[str, str] = field(default_factory=dict)

    @property
    def clean_recording(self) -> str:
        """A name for its clean speech. `dsense mix` gives one in the column `speech`."""
        return self.columns.get("speech") or self.fingerprint


@dataclass(frozen=True, slots=True)
class StoredBlock:
    """A block at `index` in a store, with the checksum of each of its up-to-date arrays."""

    index: int
    info: BlockInfo
    checksums: Mapping[Layer, int]
    read: Callable[["StoredBlock", Layer], NDArray]

    def __contains__(self, layer: Layer) -> bool:
        return layer in self.checksums

    def __getitem__(self, layer: Layer) -> NDArray:
        """Float32 (frame, frequency) for a mask, or (sample,) for a waveform."""
        return self.read(self, layer)
