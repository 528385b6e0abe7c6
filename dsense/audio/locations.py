"""Where a recording's samples are, as an INPUT says."""

from dataclasses import dataclass, replace
from pathlib import Path

from dsense.errors import AudioError

_ROUNDING_SECONDS = 0.1
_OVERSHOOT_SECONDS = 0.5  # as Kaldi allows


@dataclass(frozen=True, slots=True)
class Span:
    """No `channels` means all. With no `start_seconds` it starts at 0, and `seconds` may be only
    the file's own length, rounded or wrong."""

    start_seconds: float | None = None
    seconds: float | None = None
    channels: tuple[int, ...] = ()

    def samples_in(self, title: str, n_samples: int, rate_hz: int) -> tuple[int, int]:
        """The first, and the one after the last."""
        length, start = n_samples / rate_hz, self.start_seconds or 0
        seconds = length - start if self.seconds is None else self.seconds
        if self.start_seconds is None and seconds > length - _ROUNDING_SECONDS:
            return 0, n_samples
        if (start and start >= length) or start + seconds > length + _OVERSHOOT_SECONDS:
            raise AudioError(
                f"{title}: ends at {length:.3f} s, before the segment from {start:g} to "
                f"{start + max(seconds, 0):g} s does. Correct its times, which are seconds."
            )
        first = round(start * rate_hz)
        return first, min(first + round(min(seconds, length) * rate_hz), n_samples)


@dataclass(frozen=True, slots=True)
class Location:
    """A `span` of the file at `path`.

    With `pipes`, it is of their channels side by side, and `path` is the manifest that lists them.
    A pipe is a file, or a shell command that prints one.
    """

    path: Path
    span: Span | None = None
    pipes: tuple[Path | str, ...] = ()

    @property
    def whole(self) -> "Location":
        return replace(self, span=None) if self.span else self

    @property
    def files(self) -> list[Path]:
        return [self.path, *(each for each in self.pipes if not isinstance(each, str))]

    @property
    def runs_commands(self) -> bool:
        return any(isinstance(each, str) for each in self.pipes)
