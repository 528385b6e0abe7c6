"""Speech recognisers: a Hugging Face model, or the user's own program."""

import functools
import hashlib
import shlex
import shutil
import threading
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from dsense.audio.writing import temporary_input
from dsense.dsp.resampling import fix_length, resample
from dsense.errors import DsenseError, MemberError, require_extra
from dsense.fs.content import digest
from dsense.fs.paths import files_below
from dsense.fs.spill import chunks
from dsense.fs.user_code import command_fingerprints
from dsense.metrics.languages import nearest_language
from dsense.settings import Settings
from dsense.tasks.devices import current_device, torch_device
from dsense.tasks.processes import crashed, run_for

RATE_HZ = 16_000
_TIMEOUT_SECONDS = 300
_CLIPS_PER_BATCH = {"cpu": 1, "cuda": 16}
_SHORTEST_SAMPLES = RATE_HZ // 4  # a convolutional front end fails on too few
_PAUSE_SAMPLES = RATE_HZ // 10
# Whisper's decoder has 448 positions, and its prompt takes a few of them.
_TOKENS_PER_SECOND, _SHORTEST_LOOP_TOKENS = 14, 24  # English is never faster; other scripts are
_USUAL_POSITIONS, _PROMPT_TOKENS = 448, 8
_LEAST_SPLIT_SAMPLES = 5 * RATE_HZ  # less audio than this fills a decoder only if it is looping


class _Ahead(threading.local):
    def __init__(self) -> None:
        self.texts: dict[tuple, str | None] = {}


_ahead = _Ahead()


class Recogniser(Settings):
    """Turns speech into text. `packages` are those that the workers need for it."""

    packages: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Return all that the text depends on, apart from the audio, as JSON with no secrets."""

    def load(self, language: str) -> object:
        """Get ready to transcribe, or raise `DsenseError` if that is impossible."""
        return None

    def hear_ahead(self, clips: Iterable[NDArray], language: str) -> None:
        """Work ahead, in batches, on the `clips` that `transcribe` will get next."""

    @abstractmethod
    def transcribe(self, samples: NDArray, language: str) -> str:
        """Return the text of float32 (sample,) audio at `RATE_HZ`, up to 30 s long.

        `language` is a code such as "en".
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
        torch_device()
        try:
            return self.transcribe(np.zeros(1, np.float32), language)
        except Exception as error:
            raise DsenseError(
                f"{self.name}: cannot recognise speech ({str(error).strip()[:300]}). Give a speech "
                f"recognition model that has safetensors weights and no code of its own, and a "
                f"language that the model supports."
            ) from None

    def transcribe(self, samples: NDArray, language: str) -> str:
        """If the text fills the model's decoder, each half of the audio is heard by itself.

        Some scripts take several tokens for each letter, so 30 s of their speech does not fit.
        """
        if _ahead.texts and (text := _ahead.texts.get(self._key(samples, language))) is not None:
            return text
        recognise, length = self._loaded(), LoopGuard(len(samples) / RATE_HZ)
        most, options = self._most_tokens(), self._decoding(language)
        if options:
            options |= {"max_new_tokens": most, "stopping_criteria": [length]}
        text = recognise(self._heard(samples), generate_kwargs=options)["text"]
        if length.n_tokens < most or len(samples) < _LEAST_SPLIT_SAMPLES:
            return text
        cut = quietest_moment(samples[None], len(samples) // 3, len(samples) * 2 // 3)
        return " ".join(self.transcribe(x, language).strip() for x in np.split(samples, [cut]))

    def hear_ahead(self, clips: Iterable[NDArray], language: str) -> None:
        """Only Whisper pads every clip to one length. Padding would change what others hear."""
        size = _CLIPS_PER_BATCH[current_device()]
        _ahead.texts = {}
        if size > 1 and self._loaded().model.config.model_type == "whisper":
            for batch in chunks(clips, size):
                keys = (self._key(each, language) for each in batch)
                _ahead.texts |= zip(keys, self._together(batch, language), strict=True)

    def _key(self, samples: NDArray, language: str) -> tuple:
        return self, language, hashlib.sha256(samples.tobytes()).digest()

    def _together(self, clips: Sequence[NDArray], language: str) -> list[str | None]:
        """Each clip's text. None if it is so long that it may be a loop, or fill the decoder."""
        recognise = self._loaded()
        extractor, tokenizer = recognise.feature_extractor, recognise.tokenizer
        heard = [self._heard(each) for each in clips]
        inputs = extractor(heard, sampling_rate=extractor.sampling_rate, return_tensors="pt")
        most = self._most_tokens() - _PROMPT_TOKENS
        limits = [min(_TOKENS_PER_SECOND * len(each) // RATE_HZ, most) for each in clips]
        rows = recognise.model.generate(
            **inputs.to(recognise.device),
            **self._decoding(language),
            max_new_tokens=max(limits) + 1,
        ).tolist()
        return [
            tokenizer.decode(row, skip_special_tokens=True)
            if len(row) - row.count(tokenizer.pad_token_id) <= limit
            else None
            for row, limit in zip(rows, limits, strict=True)
        ]

    def _loaded(self) -> Any:
        return _pipeline(self.name, self.revision, torch_device())

    def _heard(self, samples: NDArray) -> NDArray:
        samples = fix_length(samples, max(len(samples), _SHORTEST_SAMPLES))
        return resample(samples, RATE_HZ, self._loaded().feature_extractor.sampling_rate)

    def _most_tokens(self) -> int:
        config = self._loaded().model.config
        return getattr(config, "max_target_positions", _USUAL_POSITIONS) - _PROMPT_TOKENS

    def _decoding(self, language: str) -> dict[str, Any]:
        """The options of a model that generates its text. Empty for any other."""
        if not (model := self._loaded().model).can_generate():
            return {}
        options: dict[str, Any] = {"num_beams": 1, "do_sample": False}
        if getattr(config := model.generation_config, "is_multilingual", False):
            known = [token.strip("<|>") for token in config.lang_to_id]
            code = nearest_language(language, known) or language
            options |= {"language": code, "task": "transcribe"}
        return options


class LoopGuard:
    """A stopping criterion for Transformers, which also notes the number of tokens.

    In noise, Whisper may repeat a phrase until its decoder is full, and one such file would decide
    a corpus's score. So it stops once it repeats itself and has said more than fits in `seconds`.
    """

    def __init__(self, seconds: float) -> None:
        self.n_tokens, self._plausible = 0, _PROMPT_TOKENS + _TOKENS_PER_SECOND * seconds

    def __call__(self, input_ids: Any, scores: Any, **_: Any) -> Any:
        self.n_tokens = max(self.n_tokens, length := input_ids.shape[1])
        stops = [length > self._plausible and ends_in_a_loop(x) for x in input_ids.tolist()]
        return input_ids.new_tensor(stops).bool()


def ends_in_a_loop(tokens: Sequence[int]) -> bool:
    """Whether the end is one phrase, three times or more, and too long to be a real repetition."""
    spans = ((size, max(3 * size, _SHORTEST_LOOP_TOKENS)) for size in range(1, len(tokens)))
    return any(
        span <= len(tokens) and tokens[-span:-size] == tokens[size - span :] for size, span in spans
    )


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


def quietest_moment(channels: NDArray, start: int, stop: int) -> int:
    """The middle of the quietest 0.1 s of (channel, sample), between two sample numbers."""
    count = (stop - start) // _PAUSE_SAMPLES
    pauses = channels[:, start:][:, : count * _PAUSE_SAMPLES].reshape(len(channels), count, -1)
    return start + int((pauses.var(axis=2).sum(axis=0).argmin() + 0.5) * _PAUSE_SAMPLES)


@functools.lru_cache(maxsize=1)
def _pipeline(name: str, revision: str, device: str) -> Any:
    import torch
    import transformers

    torch.set_num_threads(1)  # Dask has the other cores
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers.pipeline(
        "automatic-speech-recognition",
        name,
        revision=None if Path(name).is_absolute() else revision,
        device=device,
        dtype=torch.float32,
        trust_remote_code=False,
        model_kwargs={"use_safetensors": True},  # the other format is a pickle
    )
