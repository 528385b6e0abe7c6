"""The report, as a browser with no network shows it, and the plot of one block."""

import base64
import csv
import io
import json
import re
import shutil

import numpy as np
import pytest
import soundfile
from helpers import RATE, read, sentence, snr_db, with_noise, write

import dsense
from dsense.report.charts import reliance
from dsense.report.terminal import failure_lines, result_lines

HOSTILE = "<img src=x onerror=document.title='ran'>"


@pytest.fixture(scope="module")
def open_page():
    api = pytest.importorskip("playwright.sync_api", reason="needs the dev extra")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the path")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=quiet)

        def opened(folder, width=1_100):
            page = browser.new_page(offline=True, viewport={"width": width, "height": 800})
            complaints = []
            page.on("console", lambda message: complaints.append(message.text))
            page.goto((folder / "report.html").as_uri())
            assert not complaints
            return page

        yield opened


def sounds_in(folder):
    found = re.findall(r'audio/flac;base64,([^"]*)', (folder / "report.html").read_text("utf-8"))
    return [soundfile.read(io.BytesIO(base64.b64decode(each)))[0] for each in found]


@pytest.mark.slow
def test_a_runs_page_leads_with_the_verdict_and_plays(demo, open_page):
    page = open_page(demo.output)
    assert page.locator("p").first.inner_text() == demo.verdict
    assert f"{demo.facts['sdr_over_best_member']:.2f} dB better than its best" in demo.verdict
    assert page.locator("h2").all_inner_texts() == [
        *("Which recordings got worse", "By snr_db", "By noise_type"),
        *("Clips that got worse", "The worst clips", "Typical clips"),
        *("The members", "To reproduce this"),
    ]
    assert f"{demo.systems['stacker']['stoi']:.3f}" in page.locator(".subject").inner_text()
    assert "not measured" not in page.locator("#members").inner_text()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 100)")
    page.wait_for_function(
        "() => [...document.querySelectorAll('audio')].every(a => a.duration > 1)"
    )
    assert page.locator("audio").count() == 30
    page.locator("h1").click()
    page.evaluate("document.querySelector('audio').play()")
    page.wait_for_function("() => document.querySelector('audio').currentTime > 0.1")
    phone = open_page(demo.output, 360)
    assert phone.evaluate("document.documentElement.scrollWidth") <= 360
    edges = (
        "[...document.querySelectorAll('#systems td')].map(x => x.getBoundingClientRect().right)"
    )
    assert 200 < max(phone.evaluate(edges)) <= 360


@pytest.mark.slow
def test_ids_transcripts_groups_and_names_stay_text(tmp_path, on, open_page):
    lines = ["id,noisy,clean,transcript,noise_type"]
    for number, id in enumerate([HOSTILE, "{{ 7 * 7 }}"]):
        write(tmp_path / f"{number}.wav", sentence(number) / 2)
        write(tmp_path / f"{number}n.wav", with_noise(sentence(number)) / 2)
        write(tmp_path / HOSTILE / f"{id}.wav", with_noise(sentence(number), 15) / 2)
        lines.append(f"{id},{number}n.wav,{number}.wav,</p>{HOSTILE},{id}$\\x$")
    (tmp_path / "list.csv").write_text("\n".join([*lines, f"{HOSTILE}2,gone.wav,0.wav,,"]))
    dsense.score(tmp_path / HOSTILE, reference=tmp_path / "list.csv", out=tmp_path / "out", **on)
    page = open_page(tmp_path / "out")
    assert page.title() == "dsense report" and not page.locator("[onerror]").count()
    assert set(page.locator("h3").all_inner_texts()) == {HOSTILE, "{{ 7 * 7 }}"}
    assert page.locator(".transcript").first.inner_text() == f"</p>{HOSTILE}"
    assert HOSTILE in page.locator("li").first.inner_text()


def test_the_worst_clip_comes_first_and_plays_where_it_went_wrong(tmp_path, on):
    long = np.concatenate([sentence(number) for number in range(24)])[: 80 * RATE] / 2
    for name, clean in {"long": long, "a": sentence(0) / 2, "b": sentence(1) / 2}.items():
        output = with_noise(clean, 20)
        output[72 * RATE : 77 * RATE] *= -1
        write(tmp_path / f"pairs/clean/{name}.wav", clean)
        write(tmp_path / f"pairs/noisy/{name}.wav", with_noise(clean))
        write(tmp_path / f"cleaned/{name}.wav", output)
    options = {"reference": tmp_path / "pairs", "out": tmp_path / "out", "metrics": "sdr", **on}
    dsense.score(tmp_path / "cleaned", clips=2, **options)
    page, sounds = (tmp_path / "out/report.html").read_text("utf-8"), sounds_in(tmp_path / "out")
    start = int(re.search(r"from (\d+) s of 80", page)[1])
    assert re.findall("<h3>(.*)</h3>", page)[0] == "long" and 67 <= start <= 70 and len(sounds) == 6
    sides = ("pairs/noisy", "cleaned", "pairs/clean")
    own = np.array([read(tmp_path / x / "long.wav")[start * RATE :][: 10 * RATE] for x in sides])
    assert snr_db(own * 0.9 / np.abs(own).max(), np.array(sounds[:3])) > 60
    dsense.score(tmp_path / "cleaned", clips=0, **options)
    assert not sounds_in(tmp_path / "out")


def test_every_output_names_the_files_that_got_worse(tmp_path, on):
    for name, (before, after) in {"a": (10, 7), "b": (0, 9), "c": (20, 5), "d": (70, 45)}.items():
        write(tmp_path / f"pairs/clean/{name}.wav", clean := sentence(0) / 4)
        write(tmp_path / f"pairs/noisy/{name}.wav", with_noise(clean, before))
        write(tmp_path / f"cleaned/{name}.wav", with_noise(clean, after))
    options = {"reference": tmp_path / "pairs", "out": tmp_path / "out", "metrics": "sdr", **on}
    outcome = dsense.score(tmp_path / "cleaned", **options)
    assert "In SDR, 2 of 4 recordings got worse." in outcome.verdict
    printed = "\n".join(result_lines(outcome, with_facts=False))
    assert re.search(r"in SDR \(dB\): c \(20.\d+ to 5.\d+\), a \(10.\d+ to 7.\d+\)\.", printed)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert [each["id"] for each in summary["facts"]["worse"]["sdr"]] == ["c", "a"]
    assert summary["systems"]["cleaned"]["sdr_worse"] == 2
    with (tmp_path / "out/scores.csv").open(encoding="utf-8-sig") as file:
        marked = [(x["system"], x["id"]) for x in csv.DictReader(file) if "si_sdr" in x["worse_in"]]
    assert marked == [("cleaned", "a"), ("cleaned", "c")]
    page = (tmp_path / "out/report.html").read_text("utf-8")
    links = re.findall(r'href="#(clip-\d+)">(\w)<', page)[:2]
    assert [id for _, id in links] == ["c", "a"]
    assert all(f'id="{anchor}">\n<h3>{id}<' in page for anchor, id in links)


def test_a_page_with_clips_says_so_at_its_top_and_in_the_last_line(tmp_path, on):
    write(tmp_path / "a.wav", sentence(0) / 2)
    write(tmp_path / "cleaned/a.wav", with_noise(sentence(0) / 2))
    (tmp_path / "list.csv").write_text("id,clean,text\na,a.wav,a private matter\n")
    options = {"reference": tmp_path / "list.csv", "out": tmp_path / "out", "metrics": "sdr", **on}
    *_, last = result_lines(dsense.score(tmp_path / "cleaned", **options), with_facts=False)
    assert "clips of 1 recording, with transcripts" in last and "--clips 0" in last
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert page.index(last) < page.index('<p class="verdict"')
    outcome = dsense.score(tmp_path / "cleaned", clips=0, **options)
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert not re.search("audio clips|private matter", page + "".join(outcome.notes))


def test_the_input_alone_has_one_player(tmp_path, on):
    write(tmp_path / "pairs/clean/a.wav", sentence(0) / 2)
    write(tmp_path / "pairs/noisy/a.wav", with_noise(sentence(0) / 2))
    options = {"reference": tmp_path / "pairs", "out": tmp_path / "out", "metrics": "sdr", **on}
    dsense.score(tmp_path / "pairs/noisy", **options)
    assert len(sounds_in(tmp_path / "out")) == 2


def test_it_stays_under_20_mb_with_audio_that_does_not_compress(tmp_path, on):
    for side in ("clean", "noisy", "cleaned"):
        noise = np.random.default_rng(len(side)).uniform(-1, 1, 10 * 48_000)
        write(tmp_path / side / "0.wav", noise, 48_000)
        for number in range(1, 8):
            (tmp_path / side / f"{number}.wav").symlink_to("0.wav")
    options = {"input": tmp_path / "noisy", "reference": tmp_path / "clean", "metrics": "sdr", **on}
    dsense.score(tmp_path / "cleaned", out=tmp_path / "out", clips=40, **options)
    assert 10e6 < (tmp_path / "out/report.html").stat().st_size < 15e6


@pytest.mark.slow
def test_the_stacker_is_shown_to_rely_on_each_member_where_that_one_is_good(
    tmp_path, pairs, on, monkeypatch
):
    for path in (pairs.parent / "clean").iterdir():
        clean, noisy = (np.fft.rfft(read(pairs.parent / x / path.name)) for x in ("clean", "noisy"))
        is_low, length = np.arange(len(clean)) < len(clean) / 4, len(read(path))
        for name, is_good in {"low": is_low, "high": ~is_low}.items():
            write(
                tmp_path / name / path.name, np.fft.irfft(np.where(is_good, clean, noisy), length)
            )
    (tmp_path / "halves.toml").write_text(
        '[enhancers.low]\nfolder = "low"\n[enhancers.high]\nfolder = "high"\n'
        '[stacker]\nmethod = "mean"\n'
    )
    drawn = []
    monkeypatch.setattr("dsense.report.charts.reliance", lambda x: drawn.append(x) or reliance(x))
    options = {"train": pairs, "test": pairs, "metrics": "sdr", "clips": 0, **on}
    dsense.run(tmp_path / "halves.toml", tmp_path / "out", **options)
    [(hz, whole, without)] = drawn
    for good, poor, band in ("low", "high", hz < 1_800), ("high", "low", hz > 2_200):
        assert without[poor][band].sum() < whole[band].sum() < without[good][band].sum() / 1.3


@pytest.mark.slow
def test_inspect_draws_every_mask_and_replaces_only_its_own_plot(tmp_path, store):
    plot = tmp_path / "plots/u07.svg"
    for _ in range(2):
        outcome = dsense.inspect(store, utterance="u07", plot=plot)
    assert outcome.facts["masks"] == ["logmmse", "omlsa", "target"]
    assert all(f"<!-- {title} -->" in plot.read_text() for title in outcome.facts["masks"])
    (mine := tmp_path / "mine.png").write_bytes(b"a photograph")
    for options, cause in [
        ({"utterance": "u07", "plot": mine}, "did not write"),
        ({"utterance": "u07.wav"}, "It has u07,"),
        ({"plot": plot}, "--utterance"),
        ({"utterance": "u07", "plot": tmp_path / "a.wav"}, ".png"),
    ]:
        with pytest.raises(dsense.DsenseError, match=cause):
            dsense.inspect(store, **options)
    for _ in range(2):
        dsense.inspect(store, utterance="u07", plot=mine, overwrite=mine.stat().st_size < 20)
    assert mine.read_bytes().startswith(b"\x89PNG")


def test_a_report_deletes_no_audio_that_is_called_figures(tmp_path, on):
    write(tmp_path / "pairs/clean/figures/a.wav", sentence(0) / 2)
    write(tmp_path / "pairs/noisy/figures/a.wav", with_noise(sentence(0) / 2))
    out = dsense.enhance(tmp_path / "pairs", tmp_path / "out", enhancer="logmmse", **on).output
    dsense.score(out, reference=tmp_path / "pairs", out=out, metrics="sdr", **on)
    assert (out / "figures/a.wav").exists()


def test_a_long_list_of_failures_is_cut_short_on_the_terminal():
    failures = [dsense.Failure(str(number), "unreadable") for number in range(1_500)]
    first, *listed, last = failure_lines(dsense.Outcome(message="", failures=failures))
    assert (first, len(listed)) == ("1,500 items failed:", 1_000) and "500 more" in last
