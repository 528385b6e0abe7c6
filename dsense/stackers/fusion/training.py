"""Training the fusion by local SGD (Stich 2019).

In each round, every replica takes some steps on a partition of its own, and their weights are
averaged. A round is a set of ordinary tasks, so a lost worker costs only its share of one round.

What is checked on held-out speech is a running average of the rounds. The latest weights jitter
with the learning rate, by enough to look like a stall.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.stft import Stft
from dsense.errors import require_extra
from dsense.stackers.base import Arrays, TrainingData
from dsense.stackers.fusion.clips import Clips
from dsense.stackers.fusion.schedule import Schedule
from dsense.stackers.fusion.weights import Size

STEPS_PER_ROUND = 16

_ROUNDS_PER_CHECKPOINT = 8
_SMOOTHING_ROUNDS = 10


@dataclass(frozen=True)
class Job:
    """What stays the same from round to round."""

    size: Size
    stft: Stft
    trust: NDArray
    steps: int
    replicas: int
    learning_rate: float
    spectral_weight: float
    speed_jitter: float
    patience: int
    seed: int


def train(job: Job, weights: Arrays, data: TrainingData) -> tuple[Arrays, Schedule]:
    """The model's arrays that scored best on the held-out speech or, with none, the last."""
    schedule, state, best = Schedule.of(job.steps, STEPS_PER_ROUND), weights, None
    smooth = weights
    if saved := data.checkpoint.load():
        schedule = Schedule(**json.loads(str(saved["schedule"])))
        state, smooth, best = (_part(saved, name) for name in ("state:", "smooth:", "best:"))
    fitting = data.sample(-(-job.steps // STEPS_PER_ROUND) * job.replicas)
    first, show = (
        schedule.step,
        data.step("Resuming the fusion" if saved else "Training the fusion"),
    )

    def check() -> None:
        nonlocal schedule, best
        chosen = state if schedule.step == schedule.end else smooth
        candidate = {name: chosen[name] for name in weights} | {"trust": job.trust}
        if data.can_validate:
            schedule = schedule.scored(data.validate(candidate), job.patience)
        if schedule.best_step == schedule.step or not data.can_validate:
            best = candidate

    if not saved:  # a model that it starts from may already be the best
        check()
    while schedule.step < schedule.end:
        number = schedule.step // STEPS_PER_ROUND
        rates = job.learning_rate * schedule.next_shares(STEPS_PER_ROUND)
        draws = range(number * job.replicas, (number + 1) * job.replicas)
        turns = [(_partition_for(draw, len(fitting), job.seed), draw) for draw in draws]
        states = fitting.each(_take_steps, turns, state, rates.tolist(), job)
        state = {name: np.mean([each[name] for each in states], axis=0) for name in states[0]}
        share = max(1 / _SMOOTHING_ROUNDS, 2 / (number + 2))
        smooth = {name: each + share * (state[name] - each) for name, each in smooth.items()}
        schedule = replace(schedule, step=schedule.step + len(rates))
        if schedule.is_check_due:
            check()
        if schedule.is_check_due or number % _ROUNDS_PER_CHECKPOINT == 0:
            data.checkpoint.save(
                {"schedule": np.array(json.dumps(asdict(schedule)))}
                | {f"state:{name}": array for name, array in state.items()}
                | {f"smooth:{name}": array for name, array in smooth.items()}
                | {f"best:{name}": array for name, array in (best or {}).items()}
            )
        show((schedule.step - first) / (schedule.end - first))
    assert best
    return best, schedule


def require_torch() -> None:
    require_extra("Training the fusion", "train", "torch")


def _partition_for(draw: int, n_partitions: int, seed: int) -> int:
    """Each comes up once in every pass, in an order that depends on nothing else."""
    passes, place = divmod(draw, n_partitions)
    return int(np.random.default_rng([seed, passes]).permutation(n_partitions)[place])


def _take_steps(clips: Clips, draw: int, state: Arrays, rates: Sequence[float], job: Job) -> Arrays:
    require_torch()
    from dsense.stackers.fusion.descent import descend

    rng = np.random.default_rng([job.seed, draw, 1])
    batches = clips.batches(job.stft, job.trust, job.speed_jitter, rng)
    return descend(state, batches, rates, job.size, job.stft, job.spectral_weight)


def _part(arrays: Arrays, prefix: str) -> Arrays:
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
