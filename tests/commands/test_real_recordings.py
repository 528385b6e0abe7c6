"""Real speech and real files, judged by code that is not dsense's."""

import csv
import json
import subprocess
import sys

import pytest
from helpers import CLASSICAL, UNPADDED, causes

import dsense
from dsense.audio.files import probe

pytestmark = pytest.mark.slow


def tool(shared, name, *arguments):
    words = [sys.executable, shared / "bench" / name, *map(str, arguments)]
    return subprocess.check_output(words, text=True)


def test_members_help_and_the_bundled_model_beats_them_all(tmp_path, shared, on):
    tool(shared, "mix", tmp_path, "--train", 0, "--test", 24)
    for name in CLASSICAL:
        dsense.enhance(tmp_path / "test.csv", tmp_path / name, enhancer=name, **on)
    dsense.enhance(tmp_path / "test.csv", tmp_path / "model", **on)
    folders = [tmp_path / name for name in ("test/noisy", *CLASSICAL, "model")]
    lines = tool(shared, "judge", tmp_path / "test/clean", *folders).splitlines()
    _, *members, model = judged = [json.loads(line) for line in lines]
    assert min(member["sdr_gain"] for member in members) > 2.5
    assert model["sdr"] > max(member["sdr"] for member in members) + 0.5

    ours = dsense.score(folders, reference=tmp_path / "test.csv", **on).systems
    for theirs, line in zip(judged, ours.values(), strict=True):
        for metric in ("sdr", "si_sdr", "sdr_gain"):
            assert line[metric] == pytest.approx(theirs[metric], abs=0.001)


def test_real_files_keep_their_shape_under_the_default_model(tmp_path, shared, on):
    with (shared / "formats/index.csv").open(encoding="utf-8") as file:
        index = [row for row in csv.DictReader(file) if row["rate"]]
    rows = "".join(f"{n},{shared / 'formats' / row['file']}\n" for n, row in enumerate(index))
    (tmp_path / "list.csv").write_text("id,noisy\n" + rows, encoding="utf-8")
    assert not causes(dsense.enhance(tmp_path / "list.csv", tmp_path / "out", **on))
    for number, row in enumerate(index):
        [output] = map(probe, (tmp_path / "out").glob(f"{number}.*"))
        found = (output.encoding.rate_hz, output.encoding.channels, output.n_samples)
        n_samples = UNPADDED.get(row["file"], int(row["frames"]))
        assert found == (int(row["rate"]), int(row["channels"]), n_samples), row["file"]
