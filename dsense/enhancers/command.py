"""An enhancer that is a command-line program."""

import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path

from numpy.typing import NDArray
from pydantic import field_validator

from dsense.audio import files
from dsense.audio.writing import temporary_input
from dsense.enhancers.outside import BlackBox
from dsense.errors import AudioError, DsenseError, MemberError
from dsense.fs.user_code import command_fingerprints
from dsense.tasks.processes import crashed, last_words, run_for


class Command(BlackBox):
    """Runs `command` in `directory`, with no shell.

    The program reads the 16-bit WAV file `{input}` and writes the WAV file `{output}`.
    """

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

    def fingerprints(self) -> list[object]:
        return command_fingerprints([self._program() or "", *self.command[1:]], self.directory)

    def arguments(self) -> Iterator[tuple[str, str]]:
        for before, word in itertools.pairwise(self.command):
            if word not in ("{input}", "{output}"):
                yield before if before.startswith("-") else "", word
                name, _, value = word.partition("=")
                yield name, value

    def call(self, samples: NDArray) -> tuple[NDArray, int]:
        with temporary_input(samples, self.rate_hz, self.command[1:]) as (words, scratch):
            made, log = scratch / "output.wav", scratch / "log"
            words = [word.replace("{output}", str(made)) for word in words]
            with log.open("wb") as file:
                program = self._program() or self.command[0]
                options = {"cwd": self.directory, "stdout": file, "stderr": file}
                if status := run_for(self.timeout_seconds, [program, *words], **options):
                    raise crashed(status, log)
            if not made.exists():
                raise MemberError(f"it wrote no {{output}}{last_words(log)}")
            try:
                audio = files.probe(made)
            except AudioError as error:
                raise MemberError(f"its output{str(error).removeprefix(str(made))}") from None
            # The file could be huge, so read only enough to show that it is too long.
            most = 4 * (len(samples) // self.rate_hz + 1) * audio.rate_hz
            return audio.read(0, most)[:, 0].copy(), audio.rate_hz

    def _program(self) -> str | None:
        name = self.command[0]
        return shutil.which(name if Path(name).name == name else str(self.directory / name))
