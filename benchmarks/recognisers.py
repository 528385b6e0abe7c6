"""Word errors with `enhance --for asr`, by SNR and sample rate.

    python benchmarks/recognisers.py test ../shared/corpus WORK RECOGNISER COUNT [--listening]
    python benchmarks/recognisers.py tune SOUNDS WORK RECOGNISER COUNT

`test` mixes the corpus's test split, and compares the output with the input. `tune` compares fixed
shares of the input. It mixes what `scripts/rebuild_models.py gather` held out of the training
split, and takes wav2vec 2.0's text of the clean speech as the truth.

COUNT is the number of mixtures for each SNR and rate. WORK gets each mixture's errors. It also
keeps the transcripts, so a second run or a larger COUNT transcribes only new audio.
"""

import argparse
import csv
import itertools
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from batch_recognition import BatchRecogniser

import dsense
from dsense.dsp.resampling import resample
from dsense.metrics.languages import ENGLISH, words_of
from dsense.metrics.recognisers import RATE_HZ
from dsense.metrics.word_errors import count_edits
from dsense.simulate.mixing import mix_at_snr
from dsense.stats.intervals import half_widths

RATES_HZ = (16_000, 8_000)
BANDS_DB = {
    "-6 to -3": (-6, -3),
    "0 to 3": (0, 3),
    "6 to 9": (6, 9),
    "12 to 15": (12, 15),
    "20 to 30": (20, 30),
    "clean": (np.inf,),
}
LIGHT_BANDS = ("20 to 30", "clean")  # the output is mostly the input, so a third of COUNT will do
SHARES = (0, 0.15, 0.3, 0.5)
LABELLER = "facebook/wav2vec2-base-960h"
# Whisper takes as long for 3 s as for 30 s, so it hears several utterances of a speaker at once.
WHISPER_SECONDS, OTHER_SECONDS = 24, 8


def read(path):
    samples, rate_hz = soundfile.read(path, dtype="float32")
    return resample(samples, rate_hz, RATE_HZ)


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_sounds(corpus):
    """Each speaker's (samples, transcript) pairs, and each type's noises."""
    speech, noises = defaultdict(list), defaultdict(list)
    for row in rows_of(corpus / "manifest.csv"):
        path, name = corpus / row["path"], row["speaker_or_type"]
        if (row["split"], row["kind"]) == ("test", "speech"):
            speech[name].append((read(path), row["transcript"]))
        elif (row["split"], row["kind"]) == ("test", "noise"):
            noises[name].append(read(path))
    return speech, noises


def held_out_sounds(folder, work):
    """Like `test_sounds`. Each recording of noise is a type of its own."""
    speech, noises, label = {}, {}, BatchRecogniser(LABELLER, work)
    for row in rows_of(folder / "sounds.csv"):
        if row["held_out"] == "1" and row["name"].startswith("librispeech/"):
            samples = read(folder / row["file"])[: WHISPER_SECONDS * RATE_HZ]
            speech[row["name"]] = [(samples, *label([samples]))]
        elif row["held_out"] == "1" and row["kind"] == "noise":
            noises[row["name"]] = [read(folder / row["file"])]
    return speech, noises


def mixture(speech, noises, snr_db, rate_hz, seconds, rng):
    """A random speaker's name, the transcript and the noisy samples."""
    speaker, kind = (rng.choice(sorted(each)) for each in (speech, noises))
    clean, text = np.zeros(0, np.float32), ""
    for at in rng.permutation(len(speech[speaker])):
        samples, transcript = speech[speaker][at]
        if not text or len(clean) + len(samples) <= seconds * RATE_HZ:
            clean, text = np.append(clean, samples), f"{text} {transcript}"
    noise = noises[kind][rng.integers(len(noises[kind]))]
    noise = np.resize(np.roll(noise, rng.integers(len(noise))), len(clean))
    sides = (resample(each, RATE_HZ, rate_hz) for each in (clean, noise))
    return speaker, text, mix_at_snr(*sides, snr_db)[0].astype(np.float32)


def outputs(model, noisy, rate_hz, options):
    """Each system's samples. The first is the input."""
    made = {"input": noisy}
    if options.stage == "tune":
        enhanced = model.enhance(noisy, rate_hz)
        return made | {f"share {x}": (1 - x) * enhanced + x * noisy for x in SHARES}
    purposes = ["asr", "listening"] if options.listening else ["asr"]
    return made | {x: model.enhance(noisy, rate_hz, purpose=x) for x in purposes}


def rounds(speech, noises, options):
    """Yield rows for one more mixture of each band and rate, with each system's word errors."""
    model, recognise = dsense.load(options.model), BatchRecogniser(options.recogniser, options.work)
    seconds = WHISPER_SECONDS if "whisper" in options.recogniser else OTHER_SECONDS
    for index in range(options.count):
        rows, waiting = [], []
        for rate_hz, (number, band) in itertools.product(RATES_HZ, enumerate(BANDS_DB)):
            is_spared = options.stage == "test" and band in LIGHT_BANDS and index % 3
            if is_spared or band not in (options.band or BANDS_DB):
                continue
            rng = np.random.default_rng([rate_hz, number, index])
            snr_db = BANDS_DB[band][index % len(BANDS_DB[band])]
            speaker, text, noisy = mixture(speech, noises, snr_db, rate_hz, seconds, rng)
            said, made = words_of(text, ENGLISH), outputs(model, noisy, rate_hz, options)
            row = {"rate_hz": rate_hz, "band": band, "snr_db": snr_db, "speaker": speaker}
            rows.append(row | {"words": len(said)})
            waiting += [(rows[-1], said, k, resample(x, rate_hz, RATE_HZ)) for k, x in made.items()]
        texts = recognise([each[-1] for each in waiting])
        for (row, said, system, _), text in zip(waiting, texts, strict=True):
            row[system] = count_edits(said, words_of(text, ENGLISH))
        yield rows


def summary(table):
    """The input's word error rate, and each system's change with its paired 95% interval."""
    words, before = table["words"].to_numpy(), table["input"].to_numpy()
    cells = {
        "files": len(words),
        "words": words.sum(),
        "input": f"{100 * before.sum() / words.sum():.1f}%",
    }
    for system in table.loc[:, "input":].columns[1:]:
        more = 100 * (table[system].to_numpy() - before)
        [width] = half_widths(more[None] / words, words, table["speaker"].to_numpy())
        cells[system] = f"{more.sum() / words.sum():+.1f} ± {width:.1f}"
    return pd.Series(cells)


def cut_in_errors(table):
    """The share of the input's errors that `--for asr` removes, with its 95% interval."""
    sums = table.groupby("speaker")[["input", "asr"]].sum().clip(lower=1e-9)  # never 0 / 0
    cuts = 100 * (1 - sums["asr"] / sums["input"]).to_numpy()
    [width] = half_widths(cuts[None], sums["input"].to_numpy(), sums.index.to_numpy())
    return f"{np.average(cuts, weights=sums['input']):.0f}% ± {width:.0f}"


def show(table):
    """Print the results twice, because a few files on which Whisper loops widen every interval."""
    capped, systems = table.copy(), table.loc[:, "input":].columns
    capped[systems] = table[systems].clip(upper=table["words"], axis=0)
    for title, each in ("All errors", table), ("At most 100% for each file", capped):
        print(f"\n{title}")
        for groups in ["rate_hz", "band"], ["band"]:
            print(each.groupby(groups, sort=False).apply(summary).to_string())
        if "asr" in systems and len(low := each[each["snr_db"] <= 3]):
            for name, part in [*low.groupby("rate_hz"), ("both", low)]:
                print(f"Errors removed at 3 dB and below, rate {name}: {cut_in_errors(part)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stage", choices=("tune", "test"))
    parser.add_argument("sounds", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("recogniser")
    parser.add_argument("count", type=int)
    parser.add_argument("--model", default="fast")
    parser.add_argument("--band", action="append", choices=BANDS_DB, help="by default, all")
    parser.add_argument("--listening", action="store_true", help="test the default output too")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    if options.stage == "tune":
        sounds = held_out_sounds(options.sounds, options.work)
    else:
        sounds = test_sounds(options.sounds)
    rows, name = [], f"{options.stage}-{Path(options.recogniser).name}.csv"
    for more in rounds(*sounds, options):
        rows += more
        pd.DataFrame(rows).to_csv(options.work / name, index=False)
    show(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
