"""Members that are not dsense's own, and so are run apart and checked."""

import functools
from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dsense.audio.files import probe
from dsense.dsp.alignment import MAX_DELAY_SECONDS, SLACK_SECONDS, Correction, align, calibrate
from dsense.dsp.levels import gain_to_level
from dsense.dsp.resampling import resample
from dsense.enhancers.base import Enhancer, Segment
from dsense.errors import DsenseError, MemberError
from dsense.fs.content import digest, file_digest

_CALIBRATION_SPEECH = Path(__file__).parent.parent / "data" / "demo" / "john" / "01.ogg"
_SHORTEST_SECRET = 8
_calibrations: dict[str, Correction] = {}


class Outside(Enhancer):
    """Paths are relative to `directory`, by default the pipeline file's. Change `revision` when
    something that dsense cannot see changes the output."""

    version: ClassVar[int] = 1

    directory: Path = Path()
    revision: str | int | float = ""
    _code: tuple[str, ...] = ()

    def files(self) -> dict[str, Path]:
        return {}

    def identity(self) -> dict[str, Any]:
        """Only a hash: stores and models get shared, and a command line may hold a secret."""
        settings = self.model_dump(mode="json", exclude={"directory", "timeout_seconds"})
        return {"recipe": digest(self.version, settings, self._code)}

    @property
    def instance_key(self) -> str:
        """Names what a process may keep of this member between calls."""
        return digest(self.identity(), str(self.directory))

    def code_files(self) -> list[Path]:
        """The files that make up the member, as far as they can be known."""
        return []

    def located(self, folder: Path) -> Self:
        """This member as declared in a file in `folder`, with its code as it is now."""
        member = self.model_copy(update={"directory": folder / self.directory})
        member._code = (self.directory.as_posix(), *map(file_digest, member.code_files()))
        return member


class BlackBox(Outside):
    """One that dsense calls. It gets mono audio at `sample_rate_hz` and `level_dbfs` RMS."""

    sample_rate_hz: int = Field(default=16_000, ge=1_000, le=192_000)
    level_dbfs: float = Field(default=-25.0, ge=-80, le=0)
    timeout_seconds: float = Field(default=300.0, gt=0)

    @property
    def rate_hz(self) -> int:
        return self.sample_rate_hz

    @abstractmethod
    def call(self, samples: NDArray) -> NDArray:
        """Map float32 (sample,) to whatever the member makes of it, or raise `MemberError`."""

    @abstractmethod
    def arguments(self) -> list[str]:
        """The text that the pipeline file passes to it."""

    def enhance(self, segment: Segment) -> NDArray:
        return self.enhance_and_measure(segment.samples)[0]

    def enhance_and_measure(self, samples: NDArray) -> tuple[NDArray, Correction]:
        if not samples.any():
            return samples.copy(), Correction()
        calibration = self._calibration()
        output = self._checked_call(samples, max(calibration.delay_seconds, 0))
        return align(samples, output, self.rate_hz, calibration)

    def _checked_call(self, samples: NDArray, delay_seconds: float) -> NDArray:
        # The extra audio pushes the real ending through the member's delay and its last frame.
        extra = round((delay_seconds + SLACK_SECONDS) * self.rate_hz)
        gain = gain_to_level(samples, self.level_dbfs)
        given = np.pad(samples * gain, (0, extra), "reflect").astype(np.float32)
        try:
            output = self.call(given)
        except MemberError as error:  # its own words go into reports, and may repeat a secret
            message = str(error)
            for text in sorted(self.arguments(), key=len, reverse=True):
                message = message.replace(text, "...") if len(text) >= _SHORTEST_SECRET else message
            raise MemberError(message) from None
        if not np.isfinite(output).all():
            raise MemberError("it returned NaN or infinite samples")
        surplus_seconds = (len(output) - len(given)) / self.rate_hz
        if not -SLACK_SECONDS <= surplus_seconds <= delay_seconds + 2 * SLACK_SECONDS:
            raise MemberError(
                f"it returned {len(output)} samples for {len(given)}, at {self.rate_hz} Hz"
            )
        return output / gain

    def _calibration(self) -> Correction:
        """Measured once in each process."""
        if self.instance_key not in _calibrations:
            speech = _calibration_speech(self.rate_hz)
            try:
                output = self._checked_call(speech, MAX_DELAY_SECONDS)
                if not output[-round(2 * SLACK_SECONDS * self.rate_hz) :].any():
                    raise MemberError("it dropped the ending, and left silence in its place")
                _calibrations[self.instance_key] = calibrate(speech, output, self.rate_hz)
            except MemberError as error:
                raise MemberError(f"on a test sentence, {error}") from None
        return _calibrations[self.instance_key]


class Absent(Enhancer):
    """Stands for an outside member in a model or a store, which hold only its name."""

    version: ClassVar[int] = Outside.version

    recipe: str

    @property
    def rate_hz(self) -> int:
        return 16_000

    def identity(self) -> dict[str, Any]:
        return {"recipe": self.recipe}

    def check(self) -> None:
        raise DsenseError(
            "it is an outside member, which a model only names. Give the file that declares it "
            "with --pipeline."
        )

    def enhance(self, segment: Segment) -> NDArray:
        raise MemberError("only its name is known")


@functools.cache
def _calibration_speech(rate_hz: int) -> NDArray:
    """A sentence cut off in mid-word, so that it has speech to the very end."""
    audio = probe(_CALIBRATION_SPEECH)
    speech = resample(
        audio.read(0, audio.n_samples * 2 // 3)[:, 0], audio.encoding.rate_hz, rate_hz
    )
    faint_noise = 0.03 * speech.std() * np.random.default_rng(0).standard_normal(len(speech))
    return (speech + faint_noise).astype(np.float32)
