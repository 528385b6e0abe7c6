"""A worker's part of `survey`. It is apart from the job, so that workers import no report."""

from numpy.typing import NDArray

from dsense.audio.blocks import Block
from dsense.audio.files import AudioFile
from dsense.evaluation.survey import Totals, block_totals
from dsense.inference.runner import Runner
from dsense.model import Model
from dsense.simulate.mixing import loudest_channel

_CLIP_SECONDS = 6


def survey_block(task: tuple[str, Block], model: Model) -> Totals:
    return block_totals(task[1], model)


def cut_clip(task: tuple[str, AudioFile, bool], model: Model) -> tuple[int, dict[str, NDArray]]:
    """The second at which a recording's middle starts, and its (sample,) versions by name."""
    _, audio, is_cleaned = task
    start, rate_hz = max(int(audio.seconds - _CLIP_SECONDS) // 2, 0), audio.rate_hz
    samples = loudest_channel(audio.read(start * rate_hz, (start + _CLIP_SECONDS) * rate_hz))
    cleaned = {"cleaned": Runner(model).enhance(samples, rate_hz)} if is_cleaned else {}
    return start, {"input": samples, **cleaned}
