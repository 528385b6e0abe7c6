"""Train the bundled models from nothing.

    python scripts/rebuild_models.py WORK [STAGE ...] [--shared ../shared] [--device cpu]

The stages are, in order:

    gather    Copy the training split of both corpora, and the Debian packages that corpus-world
              lists, into WORK/sounds as Opus files. This needs ffmpeg, apt-get and dpkg.
    fast      Train the fusion of `fast` from random weights.
    best      Train the fusion of `best`, starting from that of `fast`.
    top       Train the network for the band above 8 kHz, which both models share.
    install   Replace the bundled models.

All stages run by default. Run the same command again to resume. The training stages need only
WORK, so they can run on another machine. On a CPU they take days.
"""

import argparse
import csv
import io
import logging
import shutil
import subprocess
import zlib
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import soundfile

import dsense
from dsense.dsp.levels import rms
from dsense.dsp.resampling import resample
from dsense.model import Model
from dsense.pipeline import Pipeline
from dsense.simulate.mixing import loudest_channel
from dsense.training.fresh_examples import SCENE_SECONDS, read_scenes
from dsense.training.pretraining import Budget, train_fusion, train_top_band

BUNDLED = Path(dsense.__file__).parent / "data" / "models"
STAGES = ("gather", "fast", "best", "top", "install")
BUDGETS = {
    "fast": Budget(steps=32_000, learning_rate=0.004, batch=32, fresh=5),
    "best": Budget(steps=15_000, learning_rate=0.003, batch=32, fresh=2),
    "top": Budget(steps=6_000, learning_rate=0.005, batch=64, fresh=2),
}
HELD_OUT_ONE_IN = 14
RATE_HZ = 48_000


def is_held_out(name: str) -> bool:
    return zlib.crc32(name.encode()) % HELD_OUT_ONE_IN == 0


def table(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def decoded(path: Path) -> tuple[np.ndarray, int]:
    """(sample,) at RATE_HZ, and the file's own rate."""
    if path.suffix == ".g722":
        command = ["ffmpeg", "-v", "error", "-f", "g722", "-i", path, "-f", "wav", "-"]
        path = io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout)
    samples, rate_hz = soundfile.read(path, dtype="float32", always_2d=True)
    return resample(loudest_channel(samples), rate_hz, RATE_HZ), rate_hz


def pack(paths: list[Path], target: Path, kbps: int) -> None:
    """Join recordings, each at the same level, into one Opus file."""
    clips = [decoded(path)[0] for path in paths]
    joined = np.concatenate([0.03 * clip / rms(clip) for clip in clips]).clip(-1, 1)
    source = f"-v error -y -f f32le -ar {RATE_HZ} -i -"
    # The low-delay mode has no speech coder, which would make every voice sound alike.
    codec = f"-application lowdelay -compression_level 2 -b:a {kbps}k -f opus"
    command = ["ffmpeg", *source.split(), *codec.split(), target]
    subprocess.run(command, input=joined.astype("<f4").tobytes(), check=True)


def recordings(shared: Path, debian: Path) -> Iterator[tuple[str, str, list[Path], bool]]:
    """Yield a kind, a speaker or a name, some files, and whether they may reach above 8 kHz."""
    readers: dict[str, list[Path]] = {}
    for row in table(shared / "corpus" / "manifest.csv"):
        path = shared / "corpus" / row["path"]
        if (row["split"], row["kind"]) == ("train", "speech"):
            readers.setdefault(f"librispeech/{row['speaker_or_type']}", []).append(path)
        elif (row["split"], row["kind"]) == ("train", "noise"):
            yield "noise", row["path"], [path], False
    yield from (("speech", name, paths, False) for name, paths in readers.items())
    for row in table(shared / "corpus-world" / "manifest.csv"):
        if row["split"] == "train":
            path, is_wide = shared / "corpus-world" / row["path"], float(row["bandwidth_hz"]) > 11e3
            yield row["kind"], row["speaker"] or row["path"], [path], is_wide
    for row in table(shared / "corpus-world" / "debian.csv"):
        package = row["package"].removeprefix("debian:")
        if not (root := debian / package.partition("=")[0]).exists():
            debian.mkdir(parents=True, exist_ok=True)
            subprocess.run(["apt-get", "download", package], cwd=debian, check=True)
            subprocess.run(["dpkg", "-x", *debian.glob(f"{root.name}_*.deb"), root], check=True)
        names = row["files"].removesuffix(", sequenced at random").split("|")
        paths = [path for name in names for path in sorted(root.glob(name))]
        yield row["kind"], row["speaker"] or names[0], paths, decoded(paths[0])[1] > 24_000


def gather(shared: Path, work: Path) -> None:
    folder, rows = work / "sounds", {}
    folder.mkdir(parents=True, exist_ok=True)
    for kind, name, paths, is_wide in recordings(shared, work / "debian"):
        if not paths or paths[0] in rows:  # a long piece of music is listed once for each minute
            continue
        is_small = kind == "room" or (len(paths) == 1 and paths[0].suffix == ".opus")
        target = folder / f"{len(rows):04}{paths[0].suffix if is_small else '.opus'}"
        if not target.exists():
            if is_small:
                shutil.copyfile(paths[0], folder / "partial")
            else:
                pack(paths, folder / "partial", 48 if is_wide or "libri" in name else 36)
            (folder / "partial").rename(target)
        rows[paths[0]] = [target.name, kind, name, int(is_wide), int(is_held_out(name))]
    with (folder / "sounds.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["file", "kind", "name", "wide", "held_out"], *rows.values()])


def save(model: Model, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in model.files().items():
        (folder / name).write_bytes(content)


def train(stage: str, budget: Budget, work: Path, device: str) -> None:
    (folder := work / stage).mkdir(exist_ok=True)
    parent = None if stage == "fast" else Model.load(work / "fast")
    scenes = read_scenes(work / "sounds", RATE_HZ if stage == "top" else 16_000)
    if stage == "top":
        np.savez(folder / "weights.npz", **train_top_band(parent, scenes, budget, folder, device))
        return
    model = train_fusion(Pipeline.load(stage), parent, scenes, budget, folder, device)
    hours = round(budget.steps * budget.fresh * SCENE_SECONDS / 3600, 1)
    save(replace(model, training=asdict(budget) | {"hours": hours}), folder)


def install(work: Path) -> None:
    top = dict(np.load(work / "top" / "weights.npz"))
    for name in ("fast", "best"):
        model = Model.load(work / name)
        shutil.rmtree(BUNDLED / name)
        save(replace(model, arrays={**model.arrays, **top}), BUNDLED / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("stages", nargs="*", metavar="STAGE", default=STAGES)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--device", default="cpu", help="A PyTorch device, such as cuda.")
    parser.add_argument("--steps", type=int, help="Steps in each stage, for a short trial.")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    if strangers := set(args.stages) - set(STAGES):
        parser.error(f"unknown stage {min(strangers)}. Choose from: {', '.join(STAGES)}.")
    work = args.work.resolve()
    for stage in args.stages:
        if stage == "gather":
            gather(args.shared.resolve(), work)
        elif stage == "install":
            install(work)
        else:
            train(
                stage,
                replace(BUDGETS[stage], steps=args.steps or BUDGETS[stage].steps),
                work,
                args.device,
            )


if __name__ == "__main__":
    main()
