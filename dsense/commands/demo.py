"""`demo`: the whole job on bundled, synthetic audio."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from dsense.audio import writing
from dsense.audio.encodings import Encoding
from dsense.cluster.cluster import Cluster, ClusterOptions
from dsense.commands.mix import mix
from dsense.commands.run import run
from dsense.fs.content import write_text, written_whole
from dsense.fs.paths import PathLike, as_path
from dsense.fs.record import OutputFolder
from dsense.fs.tables import csv_text
from dsense.outcome import Outcome
from dsense.pipeline import DEFAULT_PIPELINE
from dsense.simulate.noise import impacts, machine, surging

_SPEECH = Path(__file__).parent.parent / "data" / "demo"
_PAIRS = {"train": 72, "test": 18}
_TEST_SENTENCE_EVERY = 5
_NOISES = {"fan": machine, "rain": surging, "clock": impacts}
_NOISE_RATE_HZ, _NOISE_SECONDS, _TAKES = 16_000, 8, 4


def demo(out: PathLike = "dsense-demo", **cluster_options: Unpack[ClusterOptions]) -> Outcome:
    """Mix a small corpus into `out`/data, and `run` the default pipeline on it in `out`.

    The test set has the training set's voices and kinds of noise, but other sentences and takes.
    """
    root = as_path(out)
    with Cluster(**cluster_options) as cluster:
        with (folder := OutputFolder(root, "demo")).writing():
            shared: ClusterOptions = {
                "client": cluster.client,
                "progress": cluster_options.get("progress", True),
            }
            for seed, (split, count) in enumerate(_PAIRS.items()):
                # In the output folder, where a remote worker can see them too.
                speech, noise = _sources(folder.scratch / split, split, seed)
                mix(speech, noise, root / "data" / split, count=count, seed=seed, **shared)
        data = root / "data"
        outcome = run(DEFAULT_PIPELINE, root, train=data / "train", test=data / "test", **shared)
    notes = [
        "The demo's speech and noise are synthetic, so these are not dsense's published figures.",
        f"Listen to {data / 'test' / 'noisy'}, then to the same files in {root / 'enhanced'}",
    ]
    return replace(outcome, notes=[*outcome.notes, *notes])


def _sources(folder: Path, split: str, seed: int) -> tuple[Path, Path]:
    """Write a split's speech manifest and its noise."""
    sentences = [
        {"id": f"{path.parent.name}/{path.stem}", "clean": str(path), "speaker": path.parent.name}
        for path in sorted(_SPEECH.glob("*/*.ogg"))
        if (int(path.stem) % _TEST_SENTENCE_EVERY == 0) == (split == "test")
    ]
    manifest = folder / "speech.csv"
    write_text(manifest, csv_text(["id", "clean", "speaker"], sentences))
    rng, encoding = np.random.default_rng(seed), Encoding(_NOISE_RATE_HZ, 1, "WAV", "FLOAT")
    for kind, make in _NOISES.items():
        for take in range(_TAKES):
            noise = make(rng, _NOISE_SECONDS * _NOISE_RATE_HZ, _NOISE_RATE_HZ)
            with written_whole(folder / "noise" / kind / f"{take}.wav") as partial:
                writing.write(partial, encoding, [noise[:, None]])
    return manifest, folder / "noise"
