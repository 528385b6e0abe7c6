import csv
import json

import numpy as np
import pytest
from helpers import causes, read, sentence, with_noise, write
from mir_eval.separation import bss_eval_sources

import dsense


def rows_of(folder):
    with (folder / "scores.csv").open(newline="", encoding="utf-8") as file:
        return {(row["system"], row["id"]): row for row in csv.DictReader(file)}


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
