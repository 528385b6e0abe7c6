"""Progress on standard error: a bar on a terminal, an occasional line in a log."""

import sys
import time
from datetime import timedelta
from typing import TYPE_CHECKING

from dsense.tasks.logs import timestamp

if TYPE_CHECKING:
    from rich import progress as bars

_LOG_EVERY_SECONDS = 10.0


class Progress:
    """One step at a time; starting a step ends the one before."""

    def __init__(self, shown: bool) -> None:
        self._shown = shown
        self._bar: bars.Progress | None = None
        self._title, self._fraction, self._started, self._logged = "", 0.0, 0.0, 0.0

    def start(self, title: str) -> None:
        self.end()
        self._title, self._fraction = title, 0.0
        self._started = self._logged = time.monotonic()
        if self._shown and sys.stderr.isatty():
            from rich import progress as bars  # slow to import, and no worker needs it
            from rich.console import Console

            self._bar = bars.Progress(
                bars.TextColumn("{task.description:<32}", markup=False),
                bars.BarColumn(),
                bars.TaskProgressColumn(),
                bars.TextColumn("{task.fields[time]}"),
                console=Console(stderr=True),
                redirect_stdout=False,
            )
            self._bar.add_task(title, total=1, time="")
            self._bar.start()

    def update(self, fraction: float) -> None:
        self._fraction = max(self._fraction, fraction)  # a solver's estimate can slip back
        if self._fraction <= 0:
            return
        now = time.monotonic()
        left = f"{_clock((now - self._started) * (1 / self._fraction - 1))} left"
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=self._fraction, time=left)
        elif now - self._logged > _LOG_EVERY_SECONDS:
            self._logged = now
            self.say(f"{self._title}: {self._fraction:.0%}, {left}")

    def end(self, finished: bool = True) -> None:
        seconds = time.monotonic() - self._started
        took, is_long = f"took {_clock(seconds)}", seconds > _LOG_EVERY_SECONDS
        if self._bar:
            if finished:
                self._bar.update(self._bar.task_ids[0], completed=1, time=took)
            self._bar.live.transient = not is_long  # a short step leaves no line behind
            self._bar.stop()
        elif self._title and finished and is_long:
            self.say(f"{self._title}: {took}")
        self._bar, self._title = None, ""

    def say(self, line: str) -> None:
        if self._shown:
            stamped = line if sys.stderr.isatty() else f"{timestamp()} {line}"
            print(stamped, file=sys.stderr, flush=True)


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
