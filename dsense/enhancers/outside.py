"""The user's own enhancers. dsense runs them in another process and checks their output."""

import functools
import threading
import uuid
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PrivateAttr

from dsense.audio.files import probe
from dsense.dsp.alignment import MAX_DELAY_SECONDS, SLACK_SECONDS, Correction, align, calibrate
from dsense.dsp.levels import gain_to_level
from dsense.dsp.resampling import resample
from dsense.enhancers.base import Enhancer, Segment
from dsense.enhancers.failures import log_failure, without_secrets
from dsense.errors import DsenseError, MemberError
from dsense.fs.content import digest

_CALIBRATION_SPEECH = Path(__file__).parent.parent / "data" / "demo" / "john" / "01.ogg"
_calibrations: dict[str, Correction] = {}
_failed_tests: dict[str, str] = {}
_calibrating: dict[str, threading.Lock] = {}


class Outside(Enhancer):
    """A member that is not part of dsense: a command, a function, a network or a folder.

    Its paths are relative to `directory`, which by default is the pipeline file's folder.
    Change `revision` when the output changes for a reason that dsense cannot see.
    """

    version: ClassVar[int] = 1

    directory: Path = Path()
    revision: str | int | float = ""
    _code: tuple[object, ...] = ()

    def files(self) -> dict[str, Path]:
        return {}

    def identity(self) -> dict[str, Any]:
        """Return only a hash, because stores are shared and a command may hold a secret."""
        settings = self.model_dump(mode="json", exclude={"directory", "timeout_seconds"})
        return {"recipe": digest(self.version, settings, self._code)}

    @property
    def instance_key(self) -> str:
        """The key under which a process keeps this member's state between calls."""
        return digest(self.identity(), str(self.directory))

    def fingerprints(self) -> list[object]:
        """Return JSON values that change when the member's code or weights change."""
        return []

    def located(self, folder: Path) -> Self:
        """Return the member of a pipeline file in `folder`, tied to its files as they are now."""
        member = self.model_copy(update={"directory": folder / self.directory})
        member._code = (self.directory.as_posix(), *filter(None, member.fingerprints()))
        return member


class BlackBox(Outside):
    """A member that dsense calls, with mono audio at `sample_rate_hz` and `level_dbfs` RMS."""

    sample_rate_hz: int = Field(default=16_000, ge=1_000, le=192_000)
    level_dbfs: float = Field(default=-25.0, ge=-80, le=0)
    timeout_seconds: float = Field(default=300.0, gt=0)
    # Tells one run from the next, on workers that outlive both.
    _load: str = PrivateAttr(default_factory=lambda: uuid.uuid4().hex)

    @property
    def rate_hz(self) -> int:
        return self.sample_rate_hz

    @abstractmethod
    def call(self, samples: NDArray) -> tuple[NDArray, int]:
        """Return the member's raw output for float32 (sample,) audio, and its sample rate.

        A failure is a `MemberError`. Its notes, such as a traceback, go to the log.
        """

    @abstractmethod
    def arguments(self) -> Iterable[tuple[str, str]]:
        """Return each text that is passed to the member, after its name. Errors leave it out."""

    def enhance(self, segment: Segment) -> NDArray:
        return self.measured(segment.samples)[0]

    def measured(self, samples: NDArray, start_seconds: int = 0) -> tuple[NDArray, int, Correction]:
        """Return the (sample,) output aligned with `samples`, a rate, and the correction applied.

        The rate is lower than `rate_hz` if the member wrote a lower one, which covers less.
        """
        if not samples.any():
            return samples.copy(), self.rate_hz, Correction()
        calibration = self._calibration()
        output, written_hz = self._checked_call(samples, calibration.delay_seconds)
        output, correction = align(samples, output, self.rate_hz, calibration, start_seconds)
        return output, min(written_hz, self.rate_hz), correction

    def _prepared(self, samples: NDArray, delay_seconds: float) -> tuple[NDArray, float]:
        """What the member is given for (sample,) audio, and the gain that is in it."""
        # The extra audio pushes the real ending through the member's delay and its last frame.
        extra = round((max(delay_seconds, 0) + SLACK_SECONDS) * self.rate_hz)
        gain = gain_to_level(samples, self.level_dbfs)
        return np.pad(samples * gain, (0, extra), "reflect").astype(np.float32), gain

    def _checked_call(self, samples: NDArray, delay_seconds: float) -> tuple[NDArray, int]:
        given, gain = self._prepared(samples, delay_seconds)
        try:
            output, written_hz = self.call(given)
        except MemberError as error:  # the message goes into reports, and may repeat a secret
            message = without_secrets(str(error), self.arguments())
            for details in getattr(error, "__notes__", ()):
                log_failure(self._load, without_secrets(details, self.arguments()))
            raise MemberError(message) from None
        if not np.isfinite(output).all():
            raise MemberError("it returned NaN or infinite samples")
        output = resample(output, written_hz, self.rate_hz)
        surplus_seconds = (len(output) - len(given)) / self.rate_hz
        if not -SLACK_SECONDS <= surplus_seconds <= max(delay_seconds, 0) + 2 * SLACK_SECONDS:
            raise MemberError(
                f"it returned {len(output)} samples for {len(given)}, at {self.rate_hz} Hz"
            )
        return output / gain, written_hz

    def _calibration(self) -> Correction:
        """The usual delay and gain, measured on a test sentence once in each process.

        A failure is remembered too, but only until the pipeline file is loaded again.
        """
        key = self.instance_key
        with _calibrating.setdefault(key, threading.Lock()):
            if key not in _calibrations and self._load not in _failed_tests:
                try:
                    _calibrations[key] = self._tested()
                except MemberError as error:
                    _failed_tests[self._load] = f"on a test sentence, {error}"
        if key not in _calibrations:
            raise MemberError(_failed_tests[self._load])
        return _calibrations[key]

    def _tested(self) -> Correction:
        speech = calibration_speech(self.rate_hz)
        output, _ = self._checked_call(speech, MAX_DELAY_SECONDS)
        if not output[-round(2 * SLACK_SECONDS * self.rate_hz) :].any():
            raise MemberError("it dropped the ending, and left silence in its place")
        return calibrate(speech, output, self.rate_hz)


class Absent(Enhancer):
    """A placeholder for an outside member. Models and stores keep only its name and hash."""

    version: ClassVar[int] = Outside.version

    recipe: str

    @property
    def rate_hz(self) -> int:
        return 16_000

    def identity(self) -> dict[str, Any]:
        return {"recipe": self.recipe}

    def check(self) -> None:
        raise DsenseError(
            "it is an outside member, and a model keeps only its name. Give the pipeline file "
            "that declares it with --pipeline."
        )

    def enhance(self, segment: Segment) -> NDArray:
        raise MemberError("only its name is known")


@functools.cache
def calibration_speech(rate_hz: int) -> NDArray:
    """A sentence cut off in mid-word, so that it has speech to the very end."""
    audio = probe(_CALIBRATION_SPEECH)
    speech = resample(audio.read(0, audio.n_samples * 2 // 3)[:, 0], audio.rate_hz, rate_hz)
    faint_noise = 0.03 * speech.std() * np.random.default_rng(0).standard_normal(len(speech))
    return (speech + faint_noise).astype(np.float32)
