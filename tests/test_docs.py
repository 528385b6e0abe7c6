"""The manual's examples, run as they are written."""

import io
import json
import os
import re
import runpy
import shlex
import shutil
import socket
import subprocess
import sys
import tomllib
import urllib.request
from pathlib import Path

import numpy as np
import psutil
import pyloudnorm
import pytest
import soundfile
import soxr
from clusters import stop
from distributed import Client, Security
from helpers import COMMAND, RATE, read, sentence, snr_db, wait_until, with_noise, write
from shard_makers import encoded_as, load_dataset, long_talk, write_tar

import dsense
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


def save_examples(page, folder):
    """Each example's first line names its file."""
    for text in examples(page, "python") + examples(page, "toml"):
        (folder / text.split()[1]).write_text(text)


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
def test_from_your_enhancer_to_a_model(tmp_path, torch):
    page = "your-enhancers.md"
    save_examples(page, tmp_path)
    for number in range(14):
        split = "train" if number < 12 else "test"
        write(tmp_path / f"speech/{split}/{number}.wav", sentence(number))
        noise = np.random.default_rng(number).normal(0, 0.1, RATE)
        write(tmp_path / f"noise/{split}/{number}.wav", noise)
    speech = sentence(20) / 2
    write(tmp_path / "corpus/a.wav", with_noise(speech, 0))
    run_shell_examples(page, "--workers 2", cwd=tmp_path)
    assert snr_db(speech, read(tmp_path / "cleaned/a.wav")) > 7


@pytest.mark.slow
def test_a_pytorch_network_and_its_export_agree(tmp_path, torch):
    save_examples("your-enhancers.md", tmp_path)
    torch.manual_seed(0)
    network = runpy.run_path(tmp_path / "masker.py")["Masker"]()
    with torch.no_grad():  # so that the mask lets low frequencies through
        network.linear.bias.copy_(torch.linspace(4, -20, 257))
    torch.save(network.state_dict(), tmp_path / "masker.pt")
    subprocess.run([sys.executable, "export.py"], cwd=tmp_path, check=True)
    function, exported = (
        dsense.load(enhancer=name, pipeline=tmp_path / "masker.toml")
        for name in ("in-pytorch", "exported")
    )
    noisy = with_noise(speech := sentence(0), 0)
    output = function.enhance(noisy, RATE)
    assert snr_db(speech, output) > 3
    assert snr_db(output, exported.enhance(noisy, RATE)) > 60
    (tmp_path / "masker.pt").unlink()  # the weights are already loaded
    np.testing.assert_array_equal(function.enhance(noisy, RATE), output)


@pytest.mark.slow
def test_the_published_onnx_network(tmp_path, shared):
    save_examples("your-enhancers.md", tmp_path)
    shutil.copy(shared / "models/fastenhancer/fastenhancer_b.spec.onnx", tmp_path)
    model = dsense.load(enhancer="fastenhancer", pipeline=tmp_path / "published.toml")
    assert snr_db(sentence(0), model.enhance(with_noise(sentence(0)), RATE)) > 9


@pytest.mark.slow
def test_a_cluster_of_your_own_admits_only_its_owner(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    keys, start = examples("clusters.md", "sh")[1:3]
    scheduler, rest = start.replace("8786", str(port)).split("\n", 1)
    write(tmp_path / "data/train/a.wav", sentence(0))
    script = [
        f'dask() {{ {shlex.quote(sys.executable)} -m dask "$@"; }}',
        f'dsense() {{ {shlex.join(COMMAND)} "$@" --pipeline fast; echo $? >status; }}',
        keys,
        f"{scheduler}\nuntil grep -qs 'Scheduler at' log; do sleep 0.1; done",  # as a person waits
        f"{rest}wait",
    ]
    env, status = {**os.environ, "HOME": str(tmp_path)}, tmp_path / "status"
    with (tmp_path / "log").open("w") as log:
        shell = psutil.Popen(["bash", "-c", "\n".join(script)], cwd=tmp_path, env=env, stderr=log)
    try:
        wait_until(lambda: status.exists() and status.read_text())
        assert status.read_text() == "0\n", (tmp_path / "log").read_text()
        assert (tmp_path / "dask.pem").stat().st_mode & 0o077 == 0
        stranger = Security.temporary()
        stranger.tls_ca_file = str(tmp_path / "dask.pem")  # so only the scheduler can object
        for protocol, security in [("tcp", None), ("tls", stranger)]:
            with pytest.raises(OSError):
                Client(f"{protocol}://127.0.0.1:{port}", security=security, timeout=1)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        servers = re.findall(r"dashboard at: .*(127\S+:\d+)", (tmp_path / "log").read_text())
        assert len(servers) >= 2  # the scheduler's and a worker's
        for address in servers:
            with direct.open(f"http://{address}/sitemap.json") as answer:
                assert json.load(answer)["paths"] == ["/sitemap.json"]
    finally:
        stop(shell)


def test_the_pipelines_tables_make_one_file(tmp_path):
    (tmp_path / "own.toml").write_text("".join(examples("pipelines.md", "toml")))
    assert list(Pipeline.load(tmp_path / "own.toml").variants) == ["median", "pair"]


@pytest.mark.slow
def test_the_query_recipes(after_demo, client, tmp_path):
    names, where = {"keys": client.security}, f"{client.scheduler.address!r}, security=keys"
    for text in examples("queries.md", "python"):
        exec(text.replace('"tls://127.0.0.1:8786"', where), names)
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
    own = store.sel(algorithm=["logmmse", "omlsa"])
    errors = np.nansum((own.waveform.values - own.clean_waveform.values[:, None]) ** 2, axis=2)
    leads = dict(zip(own.utterance.values, 10 * np.log10(errors[:, 1] / errors[:, 0]), strict=True))
    winners = sorted((id for id in leads if leads[id] > 0), key=leads.get, reverse=True)
    assert names["wins"].utterance.values.tolist() == winners and 0 < len(winners) < len(leads)
    assert 0 < len(names["better_hz"]) < store.sizes["frequency"]


@pytest.mark.slow
def test_from_found_audio_to_a_training_set(tmp_path):
    speech = {
        "clip.mp3": with_noise(sentence(0) / 9, 15),
        "talk.flac": long_talk(),
        "drowned.wav": with_noise(sentence(1) / 9, -5),
        "phone.wav": soxr.resample(soxr.resample(sentence(2) / 2, RATE, 8_000), 8_000, RATE),
    }
    for number, (name, samples) in enumerate(speech.items()):
        key, format = name.split(".")
        files = {name: encoded_as(format, samples), f"{key}.json": {"speaker": key, "text": "said"}}
        write_tar(
            tmp_path / f"shards/{number}.tar", files | {f"{key}.npy": b"\x93" + bytes(number)}
        )
    run_shell_examples("found-audio.md", "", cwd=tmp_path)
    clip, *parts = load_dataset(tmp_path / "set").data.to_pylist()
    assert (clip["id"], clip["text"], clip["npy"]) == ("clip", "said", b"\x93") and parts[1:]
    assert {(x["speaker"], x["text"], x["npy"]) for x in parts} == {("talk", None, b"\x93\0")}
    for row in clip, *parts:
        samples, rate = soundfile.read(io.BytesIO(row["audio"]["bytes"]))
        seconds = pytest.approx(len(samples) / 24_000, abs=1e-3)
        assert rate == 24_000 and 2 <= row["seconds"] == seconds and row["seconds"] <= 30
        assert row["source_end"] - row["source_start"] == seconds and row["snr_db"] > 5
        assert pyloudnorm.Meter(rate).integrated_loudness(samples) == pytest.approx(-23, abs=0.5)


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
