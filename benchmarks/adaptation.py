"""Measure what `dsense adapt` gains, on corpora that benchmarks/environments.py made.

    python benchmarks/adaptation.py CORPORA WORK MODELS [CASE ...] [--minutes 10] [--only NAME]

MODELS is a folder like ../shared/models that also has deepfilternet3/. `adapt` gets only each
corpus's adapt/noisy, and the files in score/ are scored. Results are kept in WORK. The cases are:

    fast      `fast`, on a machine without any network's weights.
    three     DeepFilterNet3, FastEnhancer-S and GTCRN. `best` is at hand as a teacher.
    home      FastEnhancer-S, GTCRN, and `best` after `dsense train` on this corpus's references.
              That member beats every other teacher, since `best` itself is not at hand.
    brief     Like fast, but 16 steps. This case and the next only test the verdict of the check.
    rash      Like brief, but at a learning rate that is far too high.
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pesq
import soundfile
import soxr
from voices import si_sdr_db

import dsense
from dsense.training.validation import START, is_sure

FAST = '[enhancers.logmmse]\n[enhancers.quick-mmse]\nmethod = "mmse"\nsmoothing = 0.8\n'
BEST = "[enhancers.gtcrn]\n[enhancers.ulunas]\n[enhancers.dtln]\n[enhancers.logmmse]\n"
FUSION = '[stacker]\nmethod = "fusion"\n'
OUTSIDE = """
[enhancers.fastenhancer]
onnx = "{models}/fastenhancer/fastenhancer_s.spec.onnx"
[enhancers.gtcrn]
onnx = "{models}/gtcrn/gtcrn_simple.onnx"
"""
HOME = """
[enhancers.home]
function = "home.py:enhance"
options = {{ model = "at-home", weights = "{models}" }}
"""
HOME_FUNCTION = """
import functools, os, dsense

load = functools.cache(dsense.load)

def enhance(samples, rate_hz, model, weights):
    os.environ["DSENSE_MODELS"] = weights
    return load(model).enhance(samples, rate_hz)
"""
PIPELINES = {
    "fast": FAST + FUSION,
    "three": "[enhancers.deepfilternet3]" + OUTSIDE + FUSION,
    "home": HOME + OUTSIDE + FUSION,
    "brief": FAST + FUSION + "steps = 16",
    "rash": FAST + FUSION + "steps = 16\nlearning_rate = 0.01",
}
RIVALS = {
    "three": ("deepfilternet3", "fastenhancer", "gtcrn"),
    "home": ("home", "fastenhancer", "gtcrn"),
}
TRIALS = ("brief", "rash")


def measure(runner, noisy: Path) -> list[float]:
    """SI-SDR and PESQ, which is narrow-band at 8 kHz, and NaN where it finds no speech."""
    samples, rate = soundfile.read(noisy)
    pair = soundfile.read(noisy.parents[1] / "clean" / noisy.name)[0], runner.enhance(samples, rate)
    low, mode = (8_000, "nb") if rate == 8_000 else (16_000, "wb")
    try:
        quality = pesq.pesq(low, *(soxr.resample(each, rate, low) for each in pair), mode)
    except pesq.NoUtterancesError:
        quality = np.nan
    return [si_sdr_db(*(each - each.mean() for each in pair)), quality]


def scores(corpus: Path, kept: Path, **system) -> np.ndarray:
    """(file, metric)."""
    if not kept.exists():
        files = sorted((corpus / "score" / "noisy").iterdir())
        with ProcessPoolExecutor() as pool:
            rows = pool.map(partial(measure, dsense.load(**system)), files, chunksize=20)
            np.save(kept, list(rows))
    return np.load(kept)


def train_home_member(corpus: Path, work: Path) -> None:
    (work / "home.py").write_text(HOME_FUNCTION)
    settings = 'start_from = "best"\nsteps = 128\nlearning_rate = 0.001'
    (work / "at-home.toml").write_text(BEST + FUSION + settings)
    dsense.extract(corpus / "adapt", work / "store", pipeline=work / "at-home.toml")
    dsense.train(work / "store", work / "at-home")


def adapt(case: str, corpus: Path, work: Path, minutes: float) -> dict:
    """The JSON result of the command."""
    noisy, model, pipeline = corpus / "adapt" / "noisy", work / case, work / f"{case}.toml"
    hidden = {} if case == "three" else {"DSENSE_MODELS": str(work / "no-weights")}
    with mock.patch.dict(os.environ, hidden):
        if case in TRIALS:  # the trained model is kept whatever the verdict, to learn the truth
            with (
                mock.patch("dsense.training.adaptation.adapter.is_sure", return_value=True),
                mock.patch("dsense.training.adaptation.adapter._FEWEST_SECONDS", np.inf),
            ):
                return dsense.adapt(noisy, model, pipeline=pipeline, minutes=minutes).as_json()
        words = ["adapt", noisy, model, "--pipeline", pipeline, "--minutes", str(minutes), "--json"]
        return json.loads(subprocess.check_output([sys.executable, "-m", "dsense", *words]))


def run(case: str, corpus: Path, work: Path, models: Path, minutes: float) -> np.ndarray:
    """Print a row. Returns the gains in SI-SDR and PESQ, and whether the verdict was right."""
    work.mkdir(parents=True, exist_ok=True)
    (pipeline := work / f"{case}.toml").write_text(PIPELINES[case].format(models=models))
    if not (saved := work / f"{case}.json").exists():
        if case == "home":
            train_home_member(corpus, work)
        saved.write_text(json.dumps(adapt(case, corpus, work, minutes)))
    result = json.loads(saved.read_text())
    facts, check = result["facts"], result["facts"]["gain"]
    rivals = {
        name: scores(corpus, work / f"member-{name}.npy", enhancer=name, pipeline=pipeline)
        for name in RIVALS.get(case, ())
    } or {"fast": scores(corpus, work / "parent.npy", model="fast")}
    ours = scores(corpus, work / f"{case}.npy", model=work / case, pipeline=pipeline)
    # Each metric against the rival that is best in it.
    means = np.nanmean(list(rivals.values()), axis=1)
    rival = list(rivals)[means[:, 0].argmax()]
    gains, leads = np.nanmean(ours, axis=0) - means.max(axis=0), (ours - rivals[rival])[:, 0]
    cells = [
        f"{corpus.name} | {rival} | {means[:, 0].max():.2f} | {means[:, 1].max():.2f}",
        f"{gains[0]:+.2f} ± {2 * leads.std(ddof=1) / len(leads) ** 0.5:.2f} | {gains[1]:+.3f}",
        f"{check['sdr']:+.2f} ± {check['sdr_ci']:.2f} | {'gain' if is_sure(check) else 'none'}",
        f"{facts['steps']} | {result.get('seconds', '')}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    # The truth is unknown for a rejected model, which is gone, or a rival that was not scored.
    is_known = "kept" not in facts and check["over"] in (rivals if case in RIVALS else [START])
    return np.r_[gains, is_sure(check) == (gains[0] > 0) if is_known else np.nan]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("corpora", "work", "models"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("cases", nargs="*", default=list(PIPELINES))
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--only", action="append", help="A corpus's name. Repeat for several.")
    args = parser.parse_args()
    os.environ["DSENSE_MODELS"] = str(args.models)
    names = args.only or sorted(each.name for each in args.corpora.iterdir())
    for case in args.cases:
        print(
            f"\n| {case} | Rival | SI-SDR | PESQ | Gain | In PESQ | Check | Verdict | Steps | s |"
        )
        print("|---" * 10 + "|")
        rows = np.array(
            [run(case, args.corpora / x, args.work / x, args.models, args.minutes) for x in names]
        )
        right, known = np.nansum(rows[:, 2]), np.isfinite(rows[:, 2]).sum()
        means = "{:+.2f} | {:+.3f}".format(*rows[:, :2].mean(axis=0))
        print(f"| Mean | | | | {means} | | {right:.0f} of {known} right | | |")


if __name__ == "__main__":
    main()
