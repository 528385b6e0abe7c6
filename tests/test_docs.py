"""The manual's examples, run as they are written."""

import json
import os
import re
import runpy
import shlex
import subprocess
import tomllib
from pathlib import Path

import numpy as np
import pytest
from helpers import COMMAND, RATE, read, sentence, snr_db, with_noise, write

from dsense.cli import main
from dsense.pipeline import Pipeline

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]


def examples(page, language):
    text = (DOCS / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links(page):
    """The file and the anchor of each link within the repository."""
    targets = (x.partition("#") for x in re.findall(r"\]\((?!https?:)(.*?)\)", prose(page)))
    return [((page.parent / path).resolve() if path else page, x) for path, _, x in targets]


def run_shell_examples(page, options, **where):
    dsense = f'dsense() {{ {shlex.join(COMMAND)} "$@" {options}; }}\n'
    subprocess.run(["bash", "-ec", dsense + "".join(examples(page, "sh"))], check=True, **where)


@pytest.fixture
def after_demo(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dsense-demo").symlink_to(demo.output)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path), path


def test_the_readme_links_to_every_page():
    assert {path for path, _ in links(PAGES[0])} >= {page.resolve() for page in PAGES[1:]}


def test_the_commands_shown_have_the_options_shown():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES).replace("\\\n", "")
    shown = re.findall(rf"dsense ({'|'.join(main.commands)}) ([^`#\n]*)", text)
    assert {verb for verb, _ in shown} == set(main.commands)
    for verb, words in shown:
        options = {name for each in main.commands[verb].params for name in each.opts}
        assert set(re.findall(r"--[\w-]+", words)) <= options, verb


@pytest.mark.slow
def test_the_python_examples(after_demo, client):
    code = "".join(examples("../README.md", "python") + examples("python.md", "python"))
    Path("examples.py").write_text(code.replace("workers=2", "client=client"))
    with client.as_current():
        names = runpy.run_path("examples.py", {"client": client}, "__main__")
    clean = read("dsense-demo/data/test/clean/mix_000003.flac")
    assert snr_db(clean, names["cleaned"]) > snr_db(clean, names["samples"]) + 3
    np.testing.assert_allclose(names["cleaned"], read("cleaned/mix_000003.flac"), atol=1e-4)
    np.testing.assert_allclose(names["dataset"][3], names["cleaned"], atol=1e-6)
    assert names["masks"].algorithm.values.tolist() == ["logmmse", "quick-mmse", "stacker"]
    assert names["speech_band"].dims == ("frame", "frequency")
    assert names["scores"].systems["cleaned"]["sdr_gain"] > 3


@pytest.mark.slow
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
    run_shell_examples(page, f"--scheduler {client.scheduler.address}", cwd=tmp_path)
    assert snr_db(speech, read(tmp_path / "cleaned/a.wav")) > 7


def test_the_pipelines_tables_make_one_file(tmp_path):
    (tmp_path / "own.toml").write_text("".join(examples("pipelines.md", "toml")))
    assert list(Pipeline.load(tmp_path / "own.toml").variants) == ["median", "pair"]


@pytest.mark.slow
def test_the_query_recipes(after_demo, client, tmp_path):
    names = {}
    for text in examples("queries.md", "python"):
        exec(text.replace("127.0.0.1:8786", client.scheduler.address), names)
    names["client"].close()
    store, first = names["store"].load(), names["store"].mask[3].dropna("frame")
    assert names["one"].notnull().all() and names["one"].size
    assert names["band"].frequency.values[[0, -1]].tolist() == [300, 3400]
    band = store.mask.sel(frequency=slice(300, 3400)).values
    means = np.nanmean(band, axis=(2, 3))  # (utterance, algorithm)
    for result, column in [("by_snr", "snr_db"), ("by_noise", "noise_type")]:
        labels = store[column].values
        expected = [means[labels == each].mean(axis=0) for each in sorted(set(labels))]
        np.testing.assert_allclose(names[result].transpose(column, ...), expected, rtol=1e-4)
    np.testing.assert_allclose(names["spread"], np.ptp(first.values, axis=0))
    assert len(names["disputed"]) == 5 and (tmp_path / "masks.png").stat().st_size > 20_000


@pytest.mark.slow
def test_the_plug_ins_work_as_an_installed_package(tmp_path, pairs):
    page, site = "plugins.md", tmp_path / "site"
    (site / "my_parts").mkdir(parents=True)
    (site / "my_parts/__init__.py").touch()
    for code in examples(page, "python"):
        (site / code.split()[1]).write_text(code)
    packaging, pipeline = examples(page, "toml")
    project = tomllib.loads(packaging)["project"]
    (info := site / "my_parts-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    with (info / "entry_points.txt").open("w") as file:
        for group, entries in project["entry-points"].items():
            print(f"[{group}]", *map(" = ".join, entries.items()), sep="\n", file=file)
    (tmp_path / "parts.toml").write_text(pipeline)
    for path in pairs.parent.glob("*/u0*.wav"):  # fewer and shorter than the demo's
        for split in ("train", "test"):
            name = path.relative_to(pairs.parent).with_suffix(".flac")
            write(tmp_path / "dsense-demo/data" / split / name, read(path))

    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [ROOT, site]))}
    run_shell_examples(page, "--workers 1", cwd=tmp_path, env=env)

    systems = json.loads((tmp_path / "result/summary.json").read_text())["systems"]
    assert min(systems[name]["sdr_gain"] for name in ("stacker", "gate")) > 3
    assert 0 < systems["stacker"]["level_error"] < 2
    listed = (tmp_path / "cleaned/talks.m3u").read_text().split()
    assert listed == [f"u{number:02d}.flac" for number in range(10)]
    clean = read(pairs.parent / "clean/u00.wav")
    assert snr_db(clean, read(tmp_path / "cleaned/u00.flac")) > 5
