"""Running the members that ask for batches on many blocks at once, ahead of the runner."""

from collections.abc import Iterable
from contextlib import suppress

from dsense.enhancers.function import Function
from dsense.errors import DsenseError
from dsense.inference.cache import Layer, StoredBlock
from dsense.inference.members import ChannelBlock, Members
from dsense.pipeline import Pipeline
from dsense.tasks.workers import batched

_MOST_SECONDS = 1_200  # the outputs wait in memory


def batching_members(pipeline: Pipeline) -> dict[str, Function]:
    members = pipeline.enhancers.items()
    return {name: x for name, x in members if isinstance(x, Function) and x.batch_size}


def run_ahead(pipeline: Pipeline, work: Iterable[tuple[ChannelBlock, StoredBlock | None]]) -> None:
    """Call it with the blocks that this thread will run next, and what a store holds of each.

    It only saves time. Whatever fails here is tried again, alone, when the runner asks for it.
    """
    if not (wanting := batching_members(pipeline)):
        return
    first, *_ = [*batched(work, lambda each: each[0].noisy.count_samples(1), _MOST_SECONDS), []]
    for name, member in wanting.items():
        inputs = []
        for block, stored in first:
            if not (stored and Layer("mask", name) in stored):
                with suppress(DsenseError, OSError):
                    inputs.append(Members(block, member.rate_hz).input_of(member).samples)
        member.run_ahead(inputs)
