"""The stored blocks that a pipeline can train on, and which of them are held out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dsense.errors import Failure, StoreError
from dsense.inference.cache import CLEAN_WAVEFORM, NOISY_WAVEFORM, ORACLE_MASK, Layer, StoredBlock
from dsense.pipeline import Pipeline
from dsense.stats.holdout import hold_out


class Examples:
    """The usable `blocks` of the store at `path`, sorted by label.

    `held` says which blocks are held out. `failures` lists the pairs that cannot be used.
    """

    def __init__(self, path: Path, stored: Sequence[StoredBlock], pipeline: Pipeline) -> None:
        self.path, self.blocks, self.failures = path, list[StoredBlock](), list[Failure]()
        needed = [Layer(kind, name) for name in pipeline.enhancers for kind in ("mask", "waveform")]
        needed += [ORACLE_MASK, NOISY_WAVEFORM, CLEAN_WAVEFORM]
        pairs = (each for each in stored if each.info.listed and each.info.clean_digest)
        for each in sorted(pairs, key=lambda each: each.info.label):
            if missing := [x.label or x.variable for x in needed if x not in each]:
                cause = (
                    f"{path}: {', '.join(dict.fromkeys(missing))} not yet extracted with these "
                    f"settings, or failed. Run `dsense extract` with this pipeline, and correct "
                    f"what it lists."
                )
                self.failures.append(Failure(each.info.label, cause))
            else:
                self.blocks.append(replace(each, checksums={x: each.checksums[x] for x in needed}))
        if not self.blocks:
            raise StoreError(
                self.failures[0].cause
                if self.failures
                else f"{path}: has no clean speech to learn from. Extract a folder that holds "
                f"noisy/ and clean/, or a manifest with a clean column; `dsense mix` makes both."
            )
        self.held = hold_out(
            [each.info.columns for each in self.blocks],
            [each.info.clean_recording for each in self.blocks],
            with_noises=pipeline.stacker.holds_out_noises,
        )

    def split(self, *, held: bool) -> list[StoredBlock]:
        """The blocks that are held out, or the others."""
        return [x for x, its in zip(self.blocks, self.held.is_held, strict=True) if its is held]


def frames_per_partition(total_frames: int) -> float:
    """A size that gives enough partitions to share out, each small enough to spill to disk.

    The size ignores the number of workers, so that results do not depend on that number.
    """
    return min(max(total_frames / 8, 1_024), 16_384)
