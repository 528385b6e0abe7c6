import csv
import json
import os
import shutil

import dask
import numpy as np
import pytest
import soxr
from helpers import RATE, causes, read, rows_of, sentence, with_noise, write
from mir_eval.separation import bss_eval_sources

import dsense
from dsense.metrics import METRICS
from dsense.metrics.stoi import Stoi
from dsense.report.terminal import result_lines


def test_scores_match_mir_eval_and_carry_the_manifests_columns(tmp_path, pairs, on):
    dsense.enhance(pairs, tmp_path / "mmse", enhancer="mmse", **on)
    outcome = dsense.score(tmp_path / "mmse", reference=pairs, out=tmp_path / "scores", **on)
    rows = rows_of(tmp_path / "scores")
    assert len(rows) == 40
    clean = read(pairs.parent / "clean/u07.wav").astype(float)
    for system, folder in (("noisy", pairs.parent / "noisy"), ("mmse", tmp_path / "mmse")):
        expected = bss_eval_sources(clean[None], read(folder / "u07.wav")[None].astype(float))[0][0]
        assert float(rows[system, "u07"]["sdr"]) == pytest.approx(expected, abs=1e-3)
        mean = np.mean([float(row["sdr"]) for key, row in rows.items() if key[0] == system])
        assert outcome.systems[system]["sdr"] == pytest.approx(mean, abs=1e-3)
    assert rows["mmse", "u07"]["speaker"] == "s3"
    assert json.loads((tmp_path / "scores/summary.json").read_text())["systems"] == outcome.systems


def test_systems_are_compared_on_the_files_that_all_of_them_have(tmp_path, on):
    for number, name in enumerate("abcd"):
        speech = sentence(number) / 2
        write(tmp_path / "clean" / f"{name}.flac", speech * (name != "d"))
        write(tmp_path / "whole" / f"{name}.wav", with_noise(speech, 10 * number))
    write(tmp_path / "patchy/a.wav", 0 * sentence(0))
    write(tmp_path / "patchy/b.wav", sentence(1)[:-1])
    systems = [tmp_path / "whole", tmp_path / "patchy"]
    outcome = dsense.score(systems, reference=tmp_path / "clean", out=tmp_path / "out", **on)
    assert set(causes(outcome)) == {"b", "c", "d"}
    assert outcome.systems["whole"]["files"] == 1
    assert outcome.systems["whole"]["si_sdr"] == pytest.approx(0, abs=0.2)
    assert outcome.systems["patchy"]["sdr"] == -100
    rows = rows_of(tmp_path / "out")
    for key, word in [("patchy b", "mismatched"), ("patchy c", "no file"), ("whole d", "silent")]:
        row = rows[tuple(key.split())]
        assert not row["sdr"] and word in row["missing"]


def test_users_text_stays_text_in_the_page_and_the_table(tmp_path, on):
    write(tmp_path / "a.wav", sentence(0))
    write(tmp_path / "<b>$x^$/=a.wav", with_noise(sentence(0)) / 2)
    (tmp_path / "list.csv").write_text("id,clean,text\n=a,a.wav,@SUM(1)\n<script>,a.wav,\n")
    out = tmp_path / "out"
    dsense.score(tmp_path / "<b>$x^$", reference=tmp_path / "list.csv", out=out, **on)
    assert rows_of(out)["<b>$x^$", "'=a"]["text"] == "'@SUM(1)"
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page and "<script>" not in page and "<b>" not in page


def test_a_manifest_is_not_replaced_by_the_scores(own_pairs, on):
    manifest = own_pairs.rename(own_pairs.with_name("scores.csv"))
    folder = manifest.parent
    with pytest.raises(dsense.DsenseError, match="inputs are never overwritten"):
        dsense.score(folder / "noisy", reference=manifest, out=folder, overwrite=True, **on)


def test_stoi_is_pystois_and_a_short_or_silent_reference_is_left_out(tmp_path, on):
    from pystoi import stoi

    speech = sentence(0) / 2
    for name, clean in {"whole": speech, "short": speech[8_000:11_200], "zero": 0 * speech}.items():
        write(tmp_path / f"clean/{name}.wav", clean)
        write(tmp_path / f"hiss/{name}.wav", with_noise(speech)[: len(clean)])
        write(tmp_path / f"mute/{name}.wav", 0 * clean)
    systems, options = [tmp_path / "hiss", tmp_path / "mute"], {"out": tmp_path / "out", **on}
    outcome = dsense.score(systems, reference=tmp_path / "clean", metrics=["STOI"], **options)
    expected = stoi(*(read(tmp_path / x / "whole.wav") for x in ("clean", "hiss")), RATE)
    assert outcome.systems["hiss"]["stoi"] == pytest.approx(expected, abs=1e-4)
    assert outcome.systems["mute"]["stoi"] == 0 and list(causes(outcome)) == ["zero"]
    with (tmp_path / "out/scores.csv").open() as file:
        short = next(row for row in csv.DictReader(file) if row["id"] == "short")
    assert short["sdr"] and not short["stoi"] and "0.4 s of speech" in short["missing"]


@pytest.mark.slow
def test_pesq_splits_a_25_minute_pair_and_the_others_survive(tmp_path, on):
    pesq = pytest.importorskip("pesq", reason="needs the pesq extra")
    speech = sentence(0)[::2] / 2
    # Far more utterances than its C code has room for, and then silence, which costs no time.
    bursts = np.pad(np.tile(np.pad(speech[4_000:7_200], (0, 3_200)), 80), (0, 1_436 * 8_000))
    for name, clean in {"short": speech, "long": bursts}.items():
        write(tmp_path / f"clean/{name}.wav", clean, 8_000)
        write(tmp_path / f"hiss/{name}.wav", with_noise(clean, 20), 8_000)
    options = {"reference": tmp_path / "clean", "out": tmp_path / "out", **on}
    assert not dsense.score(tmp_path / "hiss", metrics=["pesq"], **options).failures
    with (tmp_path / "out/scores.csv").open() as file:
        scores = {row["id"]: float(row["pesq"]) for row in csv.DictReader(file)}
    expected = pesq.pesq(
        8_000, *(read(tmp_path / x / "short.wav") for x in ("clean", "hiss")), "nb"
    )
    assert scores["short"] == pytest.approx(expected, abs=1e-3) and 1 < scores["long"] < 4.6


@pytest.mark.parametrize("verb", ["score", pytest.param("run", marks=pytest.mark.slow)])
def test_narrow_band_and_wide_band_pesq_have_separate_means(tmp_path, on, verb):
    pesq, expected = pytest.importorskip("pesq", reason="needs the pesq extra").pesq, {}
    for mode, rate in {"nb": 8_000, "wb": RATE}.items():
        clean = soxr.resample(sentence(0) / 2, RATE, rate)
        sides = {"clean": clean, "noisy": with_noise(clean, 5 if mode == "nb" else 40)}
        paths = [write(tmp_path / f"pairs/{k}/{mode}.wav", x, rate) for k, x in sides.items()]
        expected[mode] = pesq(rate, *map(read, paths), mode)
    pairs, options = tmp_path / "pairs", {"metrics": "pesq", "clips": 0, **on}
    if verb == "run":
        (tmp_path / "p.toml").write_text('[enhancers.logmmse]\n[stacker]\nmethod = "mean"\n')
        outcome = dsense.run(
            tmp_path / "p.toml", tmp_path / "o", train=pairs, test=pairs, **options
        )
    else:
        outcome = dsense.score(pairs / "noisy", reference=pairs, require="pesq=2", **options)
        assert "narrow-band PESQ is 1." in causes(outcome)["--require pesq=2"]
    means = outcome.systems["noisy"]
    assert means["pesq"] == pytest.approx(expected["wb"], abs=1e-3)
    assert means["pesq_nb"] == pytest.approx(expected["nb"], abs=0.02 if verb == "run" else 1e-3)


def test_a_few_samples_of_noise_are_named_and_stay_out_of_the_mean(tmp_path, on):
    for name, clean in {"whole": sentence(0) / 2, "tiny": sentence(0)[8_000:8_100] / 2}.items():
        write(tmp_path / f"clean/{name}.wav", clean)
        write(tmp_path / f"hiss/{name}.wav", with_noise(clean, 0))
    outcome = dsense.score(tmp_path / "hiss", reference=tmp_path / "clean", **on)
    assert "too short" in causes(outcome)["tiny"] and outcome.systems["hiss"]["files"] == 1
    assert outcome.systems["hiss"]["sdr"] == pytest.approx(0, abs=0.2)


@pytest.mark.slow
def test_dnsmos_gains_nothing_by_level_or_by_filling_an_unused_channel(tmp_path, on):
    noisy = with_noise(sentence(0) / 2)
    for name, gains in {"in": [1, 0], "quiet": [0.1, 0], "filled": [1, 1]}.items():
        write(tmp_path / name / "a.wav", np.outer(noisy, gains))
    outcome = dsense.score([tmp_path / "quiet", tmp_path / "filled"], input=tmp_path / "in", **on)
    gains = [outcome.systems[name]["dnsmos_gain"] for name in ("quiet", "filled")]
    assert gains == pytest.approx([0, 0], abs=0.01)


@pytest.mark.slow
def test_only_what_changed_is_scored_again(tmp_path, own_pairs, on):
    cleaned = shutil.copytree(own_pairs.parent / "clean", tmp_path / "cleaned")
    options = {"reference": own_pairs, "out": tmp_path / "out", **on}
    first, again = (dsense.score(cleaned, **options) for _ in range(2))
    assert (first.done, again.done, again.reused, again.systems) == (20, 0, 20, first.systems)
    write(cleaned / "u03.wav", with_noise(read(cleaned / "u03.wav")))
    write(own_pairs.parent / "clean/u04.wav", 0.7 * read(cleaned / "u04.wav"))
    changed, afresh = (
        dsense.score(cleaned, **options),
        dsense.score(cleaned, reference=own_pairs, **on),
    )
    assert changed.done == 2
    for name, line in afresh.systems.items():
        assert changed.systems[name] == pytest.approx(line)


def test_any_column_groups_the_results(tmp_path, pairs, on):
    options = {"reference": pairs, "out": tmp_path / "out", "metrics": "sdr", **on}
    outcome = dsense.score(pairs.parent / "clean", by="Speaker", **options)
    groups, rows = outcome.facts["groups"], rows_of(tmp_path / "out").values()
    assert list(groups["snr_db"]) == ["0", "3", "6"] and outcome.facts["resampled"] == {
        "speaker": 4
    }
    own = [float(x["sdr"]) for x in rows if (x["system"], x["speaker"]) == ("noisy", "s2")]
    assert groups["speaker"]["s2"]["noisy"]["sdr"] == pytest.approx(np.mean(own), abs=1e-3)
    assert "clean by speaker" in "".join(result_lines(outcome, with_facts=False))


@pytest.mark.slow
def test_with_no_reference_dnsmos_compares_anyones_folder_with_the_input(tmp_path, on):
    speech = sentence(0) / 2
    write(tmp_path / "corpus/a.wav", with_noise(speech))
    write(tmp_path / "corpus/tidied/a.flac", np.repeat(speech, 3)[:-480], 48_000)
    options = {"input": tmp_path / "corpus", "require": ["dnsmos_gain=0.5"], **on}
    outcome = dsense.score(tmp_path / "corpus/tidied", out=tmp_path / "out", **options)
    assert not outcome.failures and list(outcome.systems) == ["noisy", "tidied"]
    assert outcome.verdict.startswith("In DNSMOS, tidied is")
    alone = dsense.score(tmp_path / "corpus/tidied", out=tmp_path / "out", **on)
    assert alone.reused == 1 and "--input" in alone.notes[0]


def test_nothing_passes_for_lack_of_a_file_or_of_a_system(tmp_path, own_pairs, on):
    folder, options = own_pairs.parent, {"metrics": "sdr", **on}
    only_input = dsense.score(folder / "noisy", reference=own_pairs, require="si-sdr=99", **options)
    assert list(causes(only_input)) == ["--require si-sdr=99"]
    own_pairs.write_text(own_pairs.read_text().replace("noisy/u01.wav", ""))
    blank = dsense.score(folder / "clean", reference=own_pairs, **options)
    assert list(causes(blank)) == ["u01"] and blank.systems["noisy"]["sdr"] < 4
    for name in ("some/a", "all/a", "all/b"):
        write(tmp_path / f"{name}.wav", np.zeros(RATE))
    assert list(causes(dsense.score([tmp_path / "some", tmp_path / "all"], **on))) == ["b"]


@pytest.mark.slow
def test_a_metric_that_kills_its_worker_costs_that_one_value(pairs, monkeypatch):
    class Crashing(Stoi):
        def of_stretch(self, signals, rate_hz):
            os._exit(1)

    monkeypatch.setitem(METRICS.built_in, "stoi", Crashing)
    noisy, clean = (pairs.parent / side / "u00.wav" for side in ("noisy", "clean"))
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}):
        outcome = dsense.score(noisy, reference=clean, workers=1, progress=False)
    assert "STOI: workers kept dying" in causes(outcome)["u00"]
    assert set(outcome.systems["u00.wav"]) == {"files", "sdr", "si_sdr", "seg_snr"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"metrics": "pesk"}, "Did you mean 'pesq'"),
        ({"metrics": "sir"}, "SIR needs a reference for the noise"),
        ({"require": "sar=3"}, "SAR needs a reference for the noise"),
        ({"metrics": "wer"}, "--asr"),
        ({"asr_command": "cat {input}"}, "no transcripts"),
        ({"by": "snr"}, "Did you mean 'snr_db'"),
        ({"reference": None, "metrics": "stoi"}, "--reference"),
        ({"reference": None, "require": "dnsmos"}, "--input"),
    ],
)
def test_what_cannot_be_measured_is_refused_at_once(pairs, options, cause):
    with pytest.raises(dsense.DsenseError, match=cause):
        dsense.score(pairs.parent / "clean", **{"reference": pairs, **options})


@pytest.mark.slow
def test_a_run_replaces_its_earlier_test_set(tmp_path, pairs, on):
    (tmp_path / "p.toml").write_text('[enhancers.logmmse]\n[stacker]\nmethod = "mean"\n')
    for name in ("u01", "u02"):
        sides = (pairs.parent / side / f"{name}.wav" for side in ("noisy", "clean"))
        (test := tmp_path / f"{name}.csv").write_text("id,noisy,clean\nx,{},{}\n".format(*sides))
        options = {"train": test, "test": test, "metrics": "sdr", "clips": 0, **on}
        assert dsense.run(tmp_path / "p.toml", tmp_path / "out", **options).done == 1
