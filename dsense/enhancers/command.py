"""A program as a member."""

import os
import shutil
from pathlib import Path

from numpy.typing import NDArray
from pydantic import field_validator

from dsense.audio import files
from dsense.audio.writing import handed_over
from dsense.dsp.resampling import resample
from dsense.enhancers.outside import BlackBox
from dsense.errors import AudioError, DsenseError, MemberError
from dsense.tasks.processes import crashed, last_words, run_for


class Command(BlackBox):
    """`command` is run in `directory`, with no shell. It reads the 16-bit WAV file `{input}` and
    writes `{output}`."""

    command: tuple[str, ...]

    @field_validator("command", mode="before")
    @classmethod
    def _is_a_list_with_both_files(cls, words: object) -> object:
        text = " ".join(map(str, words)) if isinstance(words, list | tuple) else ""
        if "{input}" not in text or "{output}" not in text:
            raise ValueError('give a list of words, such as ["denoise", "{input}", "{output}"]')
        return words

    def check(self) -> None:
        if not self._program():
            raise DsenseError(
                f"{self.command[0]}: no such program. Install it, or correct the path."
            )

    def code_files(self) -> list[Path]:
        """The program, and each word that names a file, such as a script or its weights."""
        words = [self._program() or "", *(word.rpartition("=")[2] for word in self.command[1:])]
        paths = (self.directory / word for word in words)
        return [path for path in paths if os.path.isfile(path)]  # noqa: PTH113 (any word is safe)

    def arguments(self) -> list[str]:
        words = [word for word in self.command[1:] if "{" not in word]
        return [*words, *(word.partition("=")[2] for word in words)]

    def call(self, samples: NDArray) -> NDArray:
        with handed_over(samples, self.rate_hz, self.command[1:]) as (words, scratch):
            made, log = scratch / "output.wav", scratch / "log"
            words = [word.replace("{output}", str(made)) for word in words]
            self._run([self._program() or self.command[0], *words], log)
            if not made.exists():
                raise MemberError(f"it wrote no {{output}}{last_words(log)}")
            try:
                audio = files.probe(made)
            except AudioError as error:
                raise MemberError(f"its output{str(error).removeprefix(str(made))}") from None
            # Enough to show that it is too long, whatever its size.
            most = 4 * (len(samples) // self.rate_hz + 1) * audio.encoding.rate_hz
            return resample(audio.read(0, most)[:, 0].copy(), audio.encoding.rate_hz, self.rate_hz)

    def _program(self) -> str | None:
        name = self.command[0]
        return shutil.which(name if Path(name).name == name else str(self.directory / name))

    def _run(self, words: list[str], log: Path) -> None:
        with log.open("wb") as output:
            options = {"cwd": self.directory, "stdout": output, "stderr": output}
            status = run_for(self.timeout_seconds, words, **options)
        if status:
            raise crashed(status, log)
