"""English transcripts of many recordings, at a fraction of the cost of `dsense score --asr`.

The decoding is the same, but it runs in batches and in bfloat16, which changes an occasional word.
It needs Transformers 5.27, and is fast only on a processor with bfloat16 instructions.
"""

import hashlib
import shelve
from pathlib import Path

import torch
import transformers

from dsense.metrics.recognisers import RATE_HZ, LoopGuard

BATCH = 24
MOST_TOKENS = 440
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


def attention(module, query, key, value, mask, scaling, **_):
    """In bfloat16, plain products are 2 to 10 times as fast as PyTorch's fused kernel.

    It needs no mask, because nothing is padded and the decoder gets one token at a time.
    """
    query = query * scaling
    if query.shape[2] == 1:
        heads = (query @ key.mT).softmax(-1) @ value
    else:  # one head's scores fit in the cache
        parts = zip(*(x.flatten(0, 1) for x in (query, key, value)), strict=True)
        heads = torch.stack([(q @ k.T).softmax(-1) @ v for q, k, v in parts]).view(query.shape)
    return heads.transpose(1, 2).contiguous(), None


transformers.AttentionInterface.register("products", attention)
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class BatchRecogniser:
    """Whisper or a CTC model. It keeps its transcripts in `folder`, by the audio's hash."""

    def __init__(self, name: str, folder: Path) -> None:
        is_whisper = "whisper" in name
        kind = (
            transformers.AutoModelForSpeechSeq2Seq if is_whisper else transformers.AutoModelForCTC
        )
        self.model = kind.from_pretrained(
            name, dtype=torch.bfloat16, attn_implementation="products"
        )
        self.processor = transformers.AutoProcessor.from_pretrained(name)
        self.decode = self._whisper if is_whisper else self._ctc
        self.cache = str(folder / name.replace("/", "-"))

    @torch.inference_mode()
    def __call__(self, recordings):
        """The text of each float32 (sample,) at 16 kHz, of up to 30 s."""
        recordings = [x * (0.5 / abs(x).max()) for x in recordings]  # as `score` does
        keys = [hashlib.sha256(x.tobytes()).hexdigest() for x in recordings]
        with shelve.open(self.cache) as texts:
            new = [*{k: x for k, x in zip(keys, recordings, strict=True) if k not in texts}.items()]
            for at in range(0, len(new), BATCH):
                names, batch = zip(*new[at : at + BATCH], strict=True)
                texts.update(zip(names, self.decode(batch), strict=True))
                texts.sync()
            return [texts[key] for key in keys]

    def _input(self, samples):
        made = self.processor(audio=samples, sampling_rate=RATE_HZ, return_tensors="pt")
        return made[self.model.main_input_name].bfloat16()

    def _ctc(self, batch):
        return [
            self.processor.decode(self.model(self._input(x)).logits[0].argmax(-1)) for x in batch
        ]

    def _whisper(self, batch):
        """Greedy search. Unlike `generate`, it drops each recording from the batch as it ends."""
        model, config = self.model, self.model.generation_config
        heard = torch.cat([model.model.encoder(self._input(x))[0] for x in batch])
        guards = [LoopGuard(len(x) / RATE_HZ) for x in batch]
        tokens = torch.tensor([self.processor.tokenizer.convert_tokens_to_ids(PROMPT)] * len(batch))
        rows, texts, cache = torch.arange(len(batch)), [""] * len(batch), None
        for at in range(MOST_TOKENS):
            step = model(
                encoder_outputs=(heard,),
                decoder_input_ids=tokens[:, at : at + 1],
                cache=cache,
            )
            cache, logits = step.past_key_values, step.logits[:, 0]
            if at + 1 < len(PROMPT):
                continue
            logits[:, config.suppress_tokens] = -torch.inf
            if at + 1 == len(PROMPT):
                logits[:, config.begin_suppress_tokens] = -torch.inf
            tokens = torch.hstack([tokens, logits.float().argmax(-1, keepdim=True)])
            ends = torch.cat(
                [guards[x](own[None], None) for x, own in zip(rows, tokens, strict=True)]
            )
            ends |= (tokens[:, -1] == config.eos_token_id) | (at + 1 == MOST_TOKENS)
            for row, own in zip(rows[ends], tokens[ends], strict=True):
                texts[row] = self.processor.decode(own, skip_special_tokens=True)
            if ends.all():
                break
            if ends.any():
                rows, tokens = rows[~ends], tokens[~ends]
                cache.batch_select_indices(torch.nonzero(~ends)[:, 0])
                heard = heard[: len(rows)]  # only its shape matters now, since the cache has it
        return texts
