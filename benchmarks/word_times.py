"""Find the times of the words in clean speech, by forced alignment with wav2vec 2.0.

    python benchmarks/word_times.py CORPUS SPLIT WORDS.json [--bfloat16]

CORPUS is ../shared/corpus. The times are model labels, for benchmarks/cuts.py. Each word runs from
the start of its first letter's frame to the end of its last, which is less than its whole sound.
"""

import argparse
import csv
import json
from pathlib import Path

import numpy as np
import soundfile

MODEL = "facebook/wav2vec2-base-960h"
FRAME_SECONDS = 0.02
BLANK = 0


def align(log_probabilities, tokens):
    """The (frame,) index into `tokens` on the likeliest CTC path, or -1 for a blank."""
    states = np.full(2 * len(tokens) + 1, BLANK)
    states[1::2] = tokens
    may_skip = np.r_[False, False, states[2:] != states[:-2]]
    scores, moves = np.r_[0, np.full(len(states) - 1, -np.inf)], []
    for frame in log_probabilities:
        before = np.r_[-np.inf, -np.inf, scores]
        choices = np.stack([scores, before[1:-1], np.where(may_skip, before[:-2], -np.inf)])
        moves.append(choices.argmax(axis=0))
        scores = choices.max(axis=0) + frame[states]
    state, path = len(states) - 1 - int(scores[-2] > scores[-1]), []
    for move in reversed(moves):
        path.append(state // 2 if state % 2 else -1)
        state -= move[state]
    return np.array(path[::-1])


def words_of(log_probabilities, transcript, vocabulary):
    """Each word's (start, stop) in seconds."""
    letters = "|".join(transcript.split())
    path = align(log_probabilities, [vocabulary[each] for each in letters])
    words, first = [], 0
    for word in transcript.split():
        frames = np.flatnonzero((path >= first) & (path < first + len(word)))
        words.append([round(x * FRAME_SECONDS, 2) for x in (frames[0], frames[-1] + 1)])
        first += len(word) + 1
    return words


def main() -> None:
    import torch
    from transformers import AutoModelForCTC, AutoTokenizer

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("split", choices=["train", "test"])
    parser.add_argument("words", type=Path)
    parser.add_argument("--bfloat16", action="store_true", help="faster on recent processors")
    args = parser.parse_args()
    with (args.corpus / "manifest.csv").open(newline="") as file:
        rows = [x for x in csv.DictReader(file) if x["split"] == args.split and x["transcript"]]
    dtype = torch.bfloat16 if args.bfloat16 else torch.float32
    model = AutoModelForCTC.from_pretrained(MODEL, dtype=dtype).eval()
    vocabulary = AutoTokenizer.from_pretrained(MODEL).get_vocab()
    found = {}
    for row in rows:
        samples, _ = soundfile.read(args.corpus / row["path"])
        samples = torch.tensor((samples - samples.mean()) / samples.std(), dtype=dtype)
        with torch.inference_mode():
            frames = model(samples[None]).logits[0].float().log_softmax(-1).numpy()
        found[row["path"]] = words_of(frames, row["transcript"], vocabulary)
    args.words.write_text(json.dumps(found))


if __name__ == "__main__":
    main()
