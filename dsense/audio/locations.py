"""Where a recording's samples are, according to the INPUT."""

from dataclasses import dataclass, replace
from pathlib import Path

from dsense.errors import AudioError

_ROUNDING_SECONDS = 0.1
_OVERSHOOT_SECONDS = 0.5  # as Kaldi allows


@dataclass(frozen=True, slots=True)
class Span:
    """A segment of a file, and some of its `channels`. An empty tuple means all channels.

    With no `start_seconds`, a `seconds` that is near or past the file's end means the whole file.
    """

    start_seconds: float | None = None
    seconds: float | None = None
    channels: tuple[int, ...] = ()

    def samples_in(self, label: str, n_samples: int, rate_hz: int) -> tuple[int, int]:
        """The start and stop, in samples, within a file that errors will call `label`."""
        length, start = n_samples / rate_hz, self.start_seconds or 0
        seconds = length - start if self.seconds is None else self.seconds
        if self.start_seconds is None and seconds > length - _ROUNDING_SECONDS:
            return 0, n_samples
        if (start and start >= length) or start + seconds > length + _OVERSHOOT_SECONDS:
            raise AudioError(
                f"{label}: ends at {length:.3f} s, but the segment runs from {start:g} to "
                f"{start + max(seconds, 0):g} s. Correct the segment's times, in seconds."
            )
        first = round(start * rate_hz)
        return first, min(first + round(min(seconds, length) * rate_hz), n_samples)


def durations_differ(seconds: float, stated_seconds: float) -> bool:
    """Whether a manifest's duration is more than a rounding away from the real one."""
    return abs(seconds - stated_seconds) > _ROUNDING_SECONDS


@dataclass(frozen=True, slots=True)
class Location:
    """The file at `path`, or a `span` of it.

    With `pipes`, the audio is the channels of all the pipes, and `path` is the manifest that lists
    them. A pipe is a file, or a shell command that prints an audio file.

    With `inside`, `path` is a shard, and the audio is the file of that name in it.
    """

    path: Path
    span: Span | None = None
    pipes: tuple[Path | str, ...] = ()
    inside: str = ""

    @property
    def name(self) -> str:
        """The file, as a manifest names it."""
        return f"{self.path}#{self.inside}" if self.inside else str(self.path)

    @property
    def suffix(self) -> str:
        """As far as the name tells, the format of the file that is decoded."""
        return ".wav" if self.pipes else (Path(self.inside) if self.inside else self.path).suffix

    @property
    def whole(self) -> "Location":
        return replace(self, span=None) if self.span else self

    @property
    def files(self) -> list[Path]:
        return [self.path, *(each for each in self.pipes if not isinstance(each, str))]

    @property
    def runs_commands(self) -> bool:
        return any(isinstance(each, str) for each in self.pipes)
