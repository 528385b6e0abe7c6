"""The manual's examples, run as they are written."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import COMMAND, RATE, command, read, sentence, snr_db, with_noise, write

from dsense.pipeline import Pipeline

DOCS = Path(__file__).parents[1] / "docs"


def examples(page, language):
    text = (DOCS / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_from_your_enhancer_to_a_model(tmp_path, client, torch):
    page = "your-enhancers.md"
    for text in examples(page, "python") + examples(page, "toml"):
        (tmp_path / text.split()[1]).write_text(text)
    for number in range(14):
        split = "train" if number < 12 else "test"
        write(tmp_path / f"speech/{split}/{number}.wav", sentence(number))
        noise = np.random.default_rng(number).normal(0, 0.1, RATE)
        write(tmp_path / f"noise/{split}/{number}.wav", noise)
    speech = sentence(20) / 2
    write(tmp_path / "corpus/a.wav", with_noise(speech, 0))
    dsense = f'dsense() {{ {shlex.join(COMMAND)} "$@" --scheduler {client.scheduler.address}; }}\n'
    subprocess.run(
        ["bash", "-ec", dsense + "".join(examples(page, "sh"))], cwd=tmp_path, check=True
    )
    assert snr_db(speech, read(tmp_path / "cleaned/a.wav")) > 7


def test_the_pipelines_tables_make_one_file(tmp_path):
    (tmp_path / "own.toml").write_text("".join(examples("pipelines.md", "toml")))
    assert list(Pipeline.load(tmp_path / "own.toml").variants) == ["median", "pair"]


def test_the_query_recipes(demo, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dsense-demo").symlink_to(demo.output)
    names = {}
    for text in examples("queries.md", "python"):
        exec(text.replace("127.0.0.1:8786", client.scheduler.address), names)
    names["client"].close()
    store, first = names["store"].load(), names["store"].mask[3].dropna("frame")
    assert names["one"].notnull().all() and names["one"].size
    assert names["band"].frequency.values[[0, -1]].tolist() == [300, 3400]
    assert (names["by_snr"].sel(snr_db=9) > names["by_snr"].sel(snr_db=-6)).all()
    rain = store.mask.sel(frequency=slice(300, 3400), algorithm="vts")[store.noise_type == "rain"]
    expected = np.nanmean(rain.values, axis=(1, 2)).mean()
    assert names["by_noise"].sel(noise_type="rain", algorithm="vts") == pytest.approx(
        expected, 1e-4
    )
    np.testing.assert_allclose(names["spread"], np.ptp(first.values, axis=0))
    assert len(names["disputed"]) == 5 and (tmp_path / "masks.png").stat().st_size > 20_000


def test_a_new_part_is_one_file_and_one_line(tmp_path, pairs):
    package = shutil.copytree(DOCS.parent / "dsense", tmp_path / "dsense")
    text = (DOCS / "contributing.md").read_text(encoding="utf-8")
    lines = re.findall(r"Add `(.*?(\w+))` to `(\w+)`", text)
    for code, (line, name, registry) in zip(
        examples("contributing.md", "python"), lines, strict=True
    ):
        (file := tmp_path / code.split()[1]).write_text(code)
        index = file.with_name("__init__.py")
        listed = re.sub(rf"(?ms)^{registry}:.*?[{{\[]$", rf"\g<0>\n{line},", index.read_text())
        index.write_text(f"from .{file.stem} import {name}\n{listed}")
    (tmp_path / "new.toml").write_text(
        '[enhancers.gate]\n[enhancers.wary]\nmethod = "gate"\nmargin_db = 9\n'
        '[stacker]\nmethod = "strictest"\n'
    )
    words = ["run", "new.toml", "out", "--train", pairs, "--test", pairs, "--workers", 1, "--json"]
    paths = {**os.environ, "PYTHONPATH": str(package.parent)}
    finished = command(*words, "--metric", "level_error", cwd=tmp_path, env=paths)
    systems = json.loads(finished.stdout)["systems"]
    assert systems["stacker"]["sdr"] > systems["noisy"]["sdr"] + 3
    assert 0 < systems["stacker"]["level_error"] < 2
