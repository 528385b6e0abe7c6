"""Count the cuts of `enhance --split` that fall inside a word, and the words that it leaves out.

    python benchmarks/cuts.py CORPUS WORDS.json [--recordings 10] [--only "no pause"] [--model fast]

CORPUS is ../shared/corpus, and benchmarks/word_times.py makes WORDS.json from one of its splits.
The sentences are joined into recordings of 3 minutes, with noises and rooms of the same split.

An aligned word is narrower than its sound. So each word is widened, by up to 0.25 s on each side,
for as long as the clean speech can be heard. A cut between two words that touch is inside a word.
"""

import argparse
import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from scipy import ndimage, signal

import dsense
from dsense.dsp.utterances import SpeechLevels, find_utterances
from dsense.simulate.mixing import in_room

RATE, FRAME = 16_000, 160
SECONDS = 180
AUDIBLE_DB = 30  # under the sentence's loud frames. The corpus's own noise is at least 33 dB under.
WIDENING_FRAMES = 25
FAR_SECONDS = 1  # from any word: such time is part of a long gap
REMOVED_DB = 20  # a word that comes out this much quieter was removed by the enhancer


class Scene(NamedTuple):
    """The ranges that a kind of recording is drawn from. Pauses and joins are in seconds."""

    joins: tuple[float, float] = (0.05, 1.2)
    longest_pause: float = np.inf
    snr_db: tuple[float, float] = (0, 20)
    quiet_db: float = 0  # every second sentence is this much quieter, and the SNR is its own
    has_lone_words: bool = False
    has_room: bool = False


SCENES = {
    "reading": Scene(),
    "reading, almost clean": Scene(snr_db=(30, 60)),
    "reading, in a room": Scene(has_room=True),
    "quiet second talker": Scene(quiet_db=20),
    "lone words, long gaps": Scene(joins=(2, 12), has_lone_words=True),
    "no pause over 0.15 s": Scene(joins=(0.03, 0.15), longest_pause=0.15),
}


class Speech(NamedTuple):
    """(sample,) audio, and its words as (word, 2) samples: as aligned, and as widened."""

    samples: np.ndarray
    cores: np.ndarray
    words: np.ndarray

    def without(self, spans) -> "Speech":
        kept = np.ones(len(self.samples), bool)
        for start, stop in spans:
            kept[start:stop] = False
        places = np.r_[0, np.cumsum(kept)]
        return Speech(self.samples[kept], places[self.cores], places[self.words])

    def only(self, first: int, last: int) -> "Speech":
        """From the start of one word to the end of another."""
        part = Speech(self.samples, self.cores[first : last + 1], self.words[first : last + 1])
        return part.without([(0, part.words[0, 0]), (part.words[-1, 1], None)])


def read_sentence(path: Path, seconds) -> Speech:
    samples = soundfile.read(path)[0]
    heard = signal.sosfiltfilt(signal.butter(4, 80, "high", fs=RATE, output="sos"), samples)
    powers = np.square(heard[: len(heard) // FRAME * FRAME]).reshape(-1, FRAME).mean(axis=1)
    audible = powers > np.percentile(powers, 95) / 10 ** (AUDIBLE_DB / 10)
    audible |= ndimage.binary_closing(audible, np.ones(5))  # a short closure belongs to its word
    quiet = np.r_[-1, np.flatnonzero(~audible), len(powers)]
    cores = np.rint(np.array(seconds) * RATE / FRAME).astype(int).clip(max=len(powers))
    starts, stops = cores.T
    before = quiet[np.searchsorted(quiet, starts) - 1] + 1
    after = quiet[np.searchsorted(quiet, stops)]
    starts = np.max([before, starts - WIDENING_FRAMES, np.r_[0, cores[:-1, 1]]], axis=0)
    stops = np.min([after, stops + WIDENING_FRAMES, np.r_[cores[1:, 0], len(powers)]], axis=0)
    whole = Speech(0.03 * samples / heard.std(), cores * FRAME, np.c_[starts, stops] * FRAME)
    return whole.only(0, len(cores) - 1)


def join(sentences: list[Speech], scene: Scene, rng) -> Speech:
    parts, cores, words, length = [], [], [], 0
    while length < SECONDS * RATE:
        one = sentences[rng.integers(len(sentences))]
        is_second = len(words) % 2
        if scene.has_lone_words and is_second:  # the last word, since it ends naturally
            one = one.only(len(one.words) - 1, len(one.words) - 1)
        half = int(min(scene.longest_pause, SECONDS) * RATE / 2)
        pauses = zip(one.words[:-1, 1], one.words[1:, 0], strict=True)
        one = one.without((a + half, b - half) for a, b in pauses if b - a > 2 * half)
        gap = np.zeros(int(RATE * np.exp(rng.uniform(*np.log(scene.joins)))))
        parts += [one.samples * 10 ** (scene.quiet_db / 20 * (not is_second)), gap]
        cores.append(one.cores + length)
        words.append(one.words + length)
        length += len(one.samples) + len(gap)
    return Speech(np.concatenate(parts), np.concatenate(cores), np.concatenate(words))


def make_recording(sentences, scene: Scene, noises, rooms, rng) -> tuple[Speech, np.ndarray]:
    """The speech, and the same with noise. The noise and the SNR change every 30 s."""
    speech = join(sentences, scene, rng)
    samples = speech.samples
    if scene.has_room:
        samples = in_room(samples, soundfile.read(rng.choice(rooms))[0])
    stretches = []
    for _ in range(0, len(samples), 30 * RATE):
        noise = np.resize(soundfile.read(rng.choice(noises))[0], 30 * RATE)
        stretches.append(noise * 0.03 / noise.std() / 10 ** (rng.uniform(*scene.snr_db) / 20))
    noisy = samples + np.concatenate(stretches)[: len(samples)]
    gain = 0.5 / np.abs(noisy).max()
    return speech._replace(samples=gain * samples), (gain * noisy).astype(np.float32)


def recordings(corpus: Path, words: Path, count: int, only: str = ""):
    """Yield each scene's name, speech and noisy speech, `count` times."""
    times = json.loads(words.read_text())
    sentences = [read_sentence(corpus / path, each) for path, each in times.items()]
    split = Path(next(iter(times))).parent.name
    noises, rooms = (sorted((corpus / kind / split).glob("*.flac")) for kind in ("noise", "rir"))
    for number, (name, scene) in enumerate(SCENES.items()):
        for index in range(count if only in name else 0):
            rng = np.random.default_rng([number, index])
            yield name, *make_recording(sentences, scene, noises, rooms, rng)


def covered(spans, n_samples: int):
    inside = np.zeros(n_samples, bool)
    for start, stop in spans:
        inside[max(start, 0) : stop] = True
    return inside


def tally(speech: Speech, enhanced, utterances) -> Counter:
    """A cut is a place where an utterance starts or ends. A shared one counts once."""
    n_samples = len(speech.samples)
    cuts = np.setdiff1d(np.array(utterances, int), [0, n_samples])
    in_word, in_core, kept = (
        covered(each, n_samples) for each in (speech.words, speech.cores, utterances)
    )
    far = ~covered(speech.words + np.array([-1, 1]) * FAR_SECONDS * RATE, n_samples)
    lost = [slice(*each) for each in speech.cores if not kept[slice(*each)].any()]
    return Counter(
        cuts=len(cuts),
        in_word=np.sum(in_word[cuts] & in_word[cuts - 1]),
        in_core=np.sum(in_core[cuts] & in_core[cuts - 1]),
        words=len(speech.words),
        lost=len(lost),
        removed=sum(
            enhanced[each].std() < speech.samples[each].std() / 10 ** (REMOVED_DB / 20)
            for each in lost
        ),
        samples=n_samples,
        word_samples=in_word.sum(),
        far=far.sum(),
        far_dropped=np.sum(far & ~kept),
        utterances=len(utterances),
        kept=kept.sum(),
    )


def print_table(tallies: dict[str, Counter]) -> None:
    print(
        "| Recordings | Cuts | Inside a word | Inside its aligned part | By chance "
        "| Words left out | Of those, removed by the enhancer | Long gaps left out "
        "| Mean length |\n" + "|---" * 9 + "|"
    )
    for name, x in (tallies | {"all": sum(tallies.values(), Counter())}).items():
        cuts = max(x["cuts"], 1)
        dropped = f"{x['far_dropped'] / x['far']:.0%}" if x["far"] > 30 * RATE else ""
        print(
            f"| {name} | {x['cuts']} | {x['in_word']} ({x['in_word'] / cuts:.1%}) "
            f"| {x['in_core']} ({x['in_core'] / cuts:.1%}) "
            f"| {x['word_samples'] / x['samples']:.0%} | {x['lost']} of {x['words']} "
            f"| {x['removed']} | {dropped} | {x['kept'] / RATE / max(x['utterances'], 1):.1f} s |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("words", type=Path)
    parser.add_argument("--recordings", type=int, default=10, help="of each kind")
    parser.add_argument("--only", default="", help="the kinds with this in their name")
    parser.add_argument("--model", default="fast")
    args = parser.parse_args()
    model, tallies = dsense.load(args.model), defaultdict(Counter)
    for name, speech, noisy in recordings(args.corpus, args.words, args.recordings, args.only):
        enhanced = model.enhance(noisy, RATE)
        levels = (SpeechLevels.of([each[:, None]], RATE) for each in (enhanced, noisy))
        tallies[name] += tally(speech, enhanced, find_utterances(*levels))
    print_table(tallies)


if __name__ == "__main__":
    main()
