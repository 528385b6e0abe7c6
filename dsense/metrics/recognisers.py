"""Speech recognisers: a Hugging Face model, or the user's own program."""

import functools
import shlex
import shutil
from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from dsense.audio.writing import temporary_input
from dsense.dsp.resampling import fix_length, resample
from dsense.errors import DsenseError, MemberError, require_extra
from dsense.fs.content import digest
from dsense.fs.paths import files_below
from dsense.fs.user_code import command_fingerprints
from dsense.settings import Settings
from dsense.tasks.processes import crashed, run_for

RATE_HZ = 16_000
_TIMEOUT_SECONDS = 300
_SHORTEST_SAMPLES = RATE_HZ // 4  # a convolutional front end fails on too few
# Whisper allows 448 tokens for 30 s. Shorter audio gets a limit in proportion, so that one
# repeating output cannot dominate the word errors of a corpus.
_TOKENS_PER_SECOND, _SPARE_TOKENS = 14, 16


class Recogniser(Settings):
    """Turns speech into text. `packages` are those that the workers need for it."""

    packages: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Return all that the text depends on, apart from the audio, as JSON with no secrets."""

    def load(self, language: str) -> object:
        """Get ready to transcribe, or raise `DsenseError` if that is impossible."""
        return None

    @abstractmethod
    def transcribe(self, samples: NDArray, language: str) -> str:
        """Return the text of float32 (sample,) audio at `RATE_HZ`, up to 30 s long.

        `language` is a code such as "en", or empty if the language is not known.
        """


class HuggingFace(Recogniser):
    """A Transformers model. `revision` is its commit on the hub, or a hash of its local folder."""

    packages: ClassVar = ("transformers", "torch")

    name: str
    revision: str

    @classmethod
    def found(cls, name: str) -> Self:
        """Find the model in a local folder, or else on the hub."""
        require_extra("--asr", "asr", *cls.packages)
        if (folder := Path(name).absolute()).is_dir():
            return cls(name=str(folder), revision=digest(files_below(folder)))
        from huggingface_hub import hf_hub_download

        try:
            return cls(name=name, revision=Path(hf_hub_download(name, "config.json")).parent.name)
        except Exception as error:  # the hub's client and its HTTP library each have their own
            raise DsenseError(
                f"{name}: no such folder, and Hugging Face has no such model "
                f"({type(error).__name__}). Give one such as openai/whisper-tiny."
            ) from None

    def identity(self) -> dict[str, Any]:
        return {"model": self.name, "revision": self.revision}

    def load(self, language: str) -> object:
        try:
            return self.transcribe(np.zeros(1, np.float32), language)
        except Exception as error:
            raise DsenseError(
                f"{self.name}: cannot recognise speech ({str(error).strip()[:300]}). Give a speech "
                f"recognition model that has safetensors weights and no code of its own, and a "
                f"language that the model supports."
            ) from None

    def transcribe(self, samples: NDArray, language: str) -> str:
        recognise, options = _pipeline(self.name, self.revision), dict[str, Any]()
        if recognise.model.can_generate():
            most = _SPARE_TOKENS + round(_TOKENS_PER_SECOND * len(samples) / RATE_HZ)
            options = {"max_new_tokens": most, "num_beams": 1, "do_sample": False}
            if getattr(recognise.model.generation_config, "is_multilingual", False):
                options |= {"language": language or None, "task": "transcribe"}
        samples = fix_length(samples, max(len(samples), _SHORTEST_SAMPLES))
        heard = resample(samples, RATE_HZ, recognise.feature_extractor.sampling_rate)
        return recognise(heard, generate_kwargs=options)["text"]


class Program(Recogniser):
    """A program that reads the 16-bit WAV file `{input}` and prints the text.

    It runs in `directory`, with no shell. `code` is a hash of the files that it depends on.
    """

    words: tuple[str, ...]
    directory: Path
    code: str

    @classmethod
    def found(cls, command: str) -> Self:
        """Parse and check the command line of `--asr-command`."""
        try:
            words = shlex.split(command)
        except ValueError as error:
            raise DsenseError(f"--asr-command: {error}.") from None
        if not any("{input}" in word for word in words[1:]):
            raise DsenseError('--asr-command needs a place for the audio: "recognise {input}".')
        if not (program := shutil.which(words[0])):
            raise DsenseError(f"{words[0]}: no such program. Install it, or correct the path.")
        code = digest(command_fingerprints([program, *words[1:]], Path.cwd()))
        return cls(
            words=(str(Path(program).absolute()), *words[1:]), directory=Path.cwd(), code=code
        )

    def identity(self) -> dict[str, Any]:
        """Hash the arguments, because reports are shared and an argument may be a secret."""
        return {"program": Path(self.words[0]).name, "recipe": digest(self.words, self.code)}

    def transcribe(self, samples: NDArray, language: str) -> str:
        with temporary_input(samples, RATE_HZ, self.words) as (words, scratch):
            text = scratch / "text"
            try:
                with text.open("wb") as output:  # stderr goes to the log, never into a report
                    if status := run_for(
                        _TIMEOUT_SECONDS, words, cwd=self.directory, stdout=output
                    ):
                        raise crashed(status)
            except MemberError as error:
                raise DsenseError(f"{Path(words[0]).name} failed: {error}") from None
            return text.read_text(encoding="utf-8")


@functools.lru_cache(maxsize=1)
def _pipeline(name: str, revision: str) -> Any:
    import torch
    import transformers

    torch.set_num_threads(1)  # Dask has the other cores
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers.pipeline(
        "automatic-speech-recognition",
        name,
        revision=None if Path(name).is_absolute() else revision,
        device="cpu",
        dtype=torch.float32,
        trust_remote_code=False,
        model_kwargs={"use_safetensors": True},  # the other format is a pickle
    )
