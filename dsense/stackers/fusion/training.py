"""Training the fusion by local SGD (Stich 2019).

In each round, every replica takes some steps on a partition of its own, and their weights are
averaged. A round is a set of ordinary tasks, so a lost worker costs only its share of one round.

What is checked on held-out speech is a running average of the rounds. The latest weights jitter
with the learning rate, by enough to look like a stall.
"""

import json
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.stft import Stft
from dsense.stackers.base import Arrays, Checkpoint
from dsense.stackers.fusion.clips import Clips
from dsense.stackers.fusion.network import Size
from dsense.tasks.workers import Partitions

if TYPE_CHECKING:
    from dsense.stackers.fusion.stacker import Fusion

STEPS_PER_ROUND = 16

_ROUNDS_PER_CHECKPOINT = 8
_SMOOTHING_ROUNDS, _PACED_ROUNDS = 10, 4
_CHECKS, _FEWEST_STEPS_BETWEEN_CHECKS = 16, 128
_WARM_UP_STEPS = 40
_STEADY_SHARE = 0.3
_COOLING_SHARE = 0.15  # of the steps taken, after stopping early


@dataclass(frozen=True)
class Schedule:
    """The rate runs in straight lines through `shares` of its peak at `knots`, which are steps.

    `stalled` counts the checks since the held-out score was best.
    """

    knots: list[int]
    shares: list[float]
    check_every: int
    step: int = 0
    best_step: int = 0
    best_score: float = -math.inf
    stalled: int = 0

    @classmethod
    def of(cls, n_steps: int) -> Self:
        steady = math.ceil(_STEADY_SHARE * n_steps)
        knots = [-1, min(_WARM_UP_STEPS, steady) - 1, steady - 1, n_steps]
        between = max(n_steps / _CHECKS, min(_FEWEST_STEPS_BETWEEN_CHECKS, n_steps / 2))
        return cls(knots, [0, 1, 1, 0], math.ceil(between / STEPS_PER_ROUND) * STEPS_PER_ROUND)

    @property
    def end(self) -> int:
        return self.knots[-1]

    @property
    def is_check_due(self) -> bool:
        return self.step % self.check_every == 0 or self.step == self.end

    def next_shares(self) -> NDArray:
        """(step,) of the peak rate, for the next round."""
        steps = np.arange(self.step, min(self.step + STEPS_PER_ROUND, self.end))
        return np.interp(steps, self.knots, self.shares)

    def ending_at(self, n_steps: int) -> Self:
        """The same place in the schedule of another length. It ends now, if that is past."""
        return replace(self, knots=self.of(max(n_steps, self.step)).knots)

    def scored(self, score: float, patience: int) -> Self:
        """After a check. Out of patience, it cools down before it stops, which still gains."""
        if score >= self.best_score:  # equal where no held-out block can be scored
            return replace(self, best_step=self.step, best_score=score, stalled=0)
        stalled = replace(self, stalled=self.stalled + 1)
        end = self.step + math.ceil(_COOLING_SHARE * self.step)
        if stalled.stalled < patience or end >= self.end:
            return stalled
        return replace(stalled, knots=[self.step, end], shares=[float(self.next_shares()[0]), 0])


class Job(NamedTuple):
    """What stays the same from round to round. `fixed` are the arrays that are not learned."""

    settings: "Fusion"
    size: Size
    stft: Stft
    fixed: Arrays


class Course(NamedTuple):
    """What to train on. The fields are as in `TrainingData`; `fitting` has partitions of `Clips`.

    With a `deadline` on `time.monotonic`, the schedule is shortened to end by then. Give that or
    `validate`, but not both.
    """

    fitting: Partitions
    checkpoint: Checkpoint
    step: Callable[[str], Callable[[float], None]]
    validate: Callable[[Arrays], float] | None = None
    deadline: float | None = None


def train(job: Job, start: Arrays, course: Course) -> tuple[Arrays, Schedule]:
    """The model's arrays that scored best on the held-out speech or, with none, the last."""
    weights: Arrays = {name: each for name, each in start.items() if name not in job.fixed}
    settings, state, smooth, best = job.settings, weights, weights, None
    schedule, fitting, paces = Schedule.of(settings.steps), course.fitting, list[float]()
    if saved := course.checkpoint.load():
        schedule = Schedule(**json.loads(str(saved["schedule"])))
        state, smooth, best = (with_prefix(saved, x) for x in ("state:", "smooth:", "best:"))
    first = schedule.step
    show = course.step("Resuming the fusion" if saved else "Training the fusion")

    def check() -> None:
        nonlocal schedule, best
        chosen = state if schedule.step == schedule.end else smooth
        candidate = {name: chosen[name] for name in weights} | dict(job.fixed)
        if course.validate:
            schedule = schedule.scored(course.validate(candidate), settings.patience)
        if schedule.best_step == schedule.step or not course.validate:
            best = candidate

    if not saved:  # a model that it starts from may already be the best
        check()
    while schedule.step < schedule.end:
        number, started = schedule.step // STEPS_PER_ROUND, time.monotonic()
        rates = settings.learning_rate * schedule.next_shares()
        draws = range(number * settings.replicas, (number + 1) * settings.replicas)
        turns = [(_partition_for(draw, len(fitting), settings.seed), draw) for draw in draws]
        states = fitting.each(_take_steps, turns, state, rates.tolist(), job)
        state = {name: np.mean([each[name] for each in states], axis=0) for name in states[0]}
        share = max(1 / _SMOOTHING_ROUNDS, 2 / (number + 2))
        smooth = {name: each + share * (state[name] - each) for name, each in smooth.items()}
        schedule = replace(schedule, step=schedule.step + len(rates))
        if course.deadline is not None and schedule.step < schedule.end:
            paces.append(((now := time.monotonic()) - started) / len(rates))
            # The first round also imports PyTorch, so it says little about the others.
            n_left = int((course.deadline - now) / np.mean(paces[1:][-_PACED_ROUNDS:] or paces))
            schedule = schedule.ending_at(min(schedule.step + n_left, settings.steps))
        if schedule.is_check_due:
            check()
        if schedule.is_check_due or number % _ROUNDS_PER_CHECKPOINT == 0:
            course.checkpoint.save(
                {"schedule": np.array(json.dumps(asdict(schedule)))}
                | {f"state:{name}": array for name, array in state.items()}
                | {f"smooth:{name}": array for name, array in smooth.items()}
                | {f"best:{name}": array for name, array in (best or {}).items()}
            )
        show((schedule.step - first) / (schedule.end - first))
    assert best
    return best, schedule


def _partition_for(draw: int, n_partitions: int, seed: int) -> int:
    """Each comes up once in every pass, in an order that depends on nothing else."""
    passes, turn = divmod(draw, n_partitions)
    return int(np.random.default_rng([seed, passes]).permutation(n_partitions)[turn])


def _take_steps(clips: Clips, draw: int, state: Arrays, rates: Sequence[float], job: Job) -> Arrays:
    settings, size, stft, fixed = job
    settings.check()
    from dsense.stackers.fusion.descent import descend

    rng = np.random.default_rng([settings.seed, draw, 1])
    batches = clips.batches(stft, fixed, settings.speed_jitter, rng)
    return descend(state, batches, rates, size, stft, fixed["trust"], settings.spectral_weight)


def with_prefix(arrays: Arrays, prefix: str) -> Arrays:
    """Those whose names start with `prefix`, named without it."""
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
