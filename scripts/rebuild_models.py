"""Train the bundled models again.

    python scripts/rebuild_models.py CORPUS WORK [fast] [best]

CORPUS has a manifest.csv with the columns path, kind, split and speaker_or_type; only its "train"
split is read. WORK takes the mixtures, the stores and the models. Each finished model replaces
the bundled one, which `best` needs of `fast`, since it starts from it.
"""

import csv
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import dsense
from dsense.pipeline import Pipeline

BUNDLED = Path(dsense.__file__).parent / "data" / "models"
MIXTURES = {"fast": {"count": 9000, "seed": 0}, "best": {"count": 4000, "seed": 1}}
# As they stand, the pipelines adapt the bundled models to a corpus in minutes.
TRAINING = {
    "fast": {"start_from": "", "steps": 5_000, "learning_rate": 0.008, "speed_jitter": 0.0},
    "best": {"start_from": "fast", "steps": 5_600, "learning_rate": 0.005, "patience": 8},
}


def list_training_files(corpus: Path, kind: str, column: str, work: Path) -> Path:
    manifest = work / f"{kind}.csv"
    with (corpus / "manifest.csv").open(newline="") as source, manifest.open("w") as target:
        table = csv.writer(target, lineterminator="\n")
        table.writerow(["id", "clean", column])
        table.writerows(
            [Path(row["path"]).stem, corpus / row["path"], row["speaker_or_type"]]
            for row in csv.DictReader(source)
            if (row["kind"], row["split"]) == (kind, "train")
        )
    return manifest


def main(corpus: Path, work: Path, names: list[str]) -> None:
    work.mkdir(parents=True, exist_ok=True)
    speech = list_training_files(corpus, "speech", "speaker", work)
    noise = list_training_files(corpus, "noise", "noise_type", work)
    for name in names:
        pairs, store, model = (work / f"{name}-{part}" for part in ("pairs", "store", "model"))
        print(dsense.mix(speech, noise, pairs, augment=True, **MIXTURES[name]).message)
        print(dsense.extract(pairs, store, pipeline=name).message)
        pipeline = Pipeline.load(name)
        pipeline = replace(pipeline, stacker=pipeline.stacker.model_copy(update=TRAINING[name]))
        print(dsense.train(store, model, pipeline=pipeline).message)
        shutil.rmtree(BUNDLED / name, ignore_errors=True)
        shutil.copytree(model, BUNDLED / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), sys.argv[3:] or list(MIXTURES))
