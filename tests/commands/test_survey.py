import csv
import re
import tarfile

import numpy as np
import pyloudnorm
import pytest
from helpers import RATE, causes, read, sentence, with_noise, write

import dsense
from dsense.evaluation.survey import Measures


def rows_in(folder):
    with (folder / "survey.csv").open(newline="", encoding="utf-8") as file:
        return {row["id"]: row for row in csv.DictReader(file)}


def test_the_table_is_a_manifest_with_the_inputs_columns(tmp_path, on):
    speech = np.concatenate([with_noise(sentence(0), 0), with_noise(sentence(1), 20)])
    write(tmp_path / "talk.flac", speech / 4)
    turn = len(sentence(0)) / RATE
    lines = ["id,noisy,offset,duration,snr_db,text", f"a,talk.flac,0,{turn},0,=1+1"]
    (manifest := tmp_path / "in.csv").write_text("\n".join([*lines, f"b,talk.flac,{turn},,20,hi"]))
    outcome = dsense.survey(manifest, out := tmp_path / "out", clips=0, **on)
    assert (outcome.done, outcome.failures) == (2, [])
    assert {each.name for each in out.iterdir()} == {".dsense", "survey.csv", "report.html"}
    rows = rows_in(out)
    assert [*rows["a"]][:10] == ["id", "noisy", *Measures._fields]
    assert [row["text"] for row in rows.values()] == ["'=1+1", "hi"]
    for row in rows.values():
        assert float(row["snr_db"]) == pytest.approx(float(row["manifest_snr_db"]), abs=1.5)

    dsense.enhance(out / "survey.csv", tmp_path / "cleaned", **on)
    assert len(read(tmp_path / "cleaned" / "b.flac")) == len(sentence(1))
    dsense.survey(out / "survey.csv", tmp_path / "again", clips=0, **on)
    again = rows_in(tmp_path / "again")["b"]
    assert again["manifest_snr_db"] == "20"
    assert again["snr_db"] == again["manifest_manifest_snr_db"] == rows["b"]["snr_db"]


def test_a_second_run_measures_only_what_changed(tmp_path):
    for number in range(3):
        write(tmp_path / f"{number}.wav", with_noise(sentence(number), 20) / 2)
    assert dsense.survey(tmp_path, tmp_path, clips=0).done == 3  # OUT may be the input's folder
    first = rows_in(tmp_path)
    write(tmp_path / "1.wav", with_noise(sentence(1), 0) / 4)
    (tmp_path / "2.wav").unlink()
    outcome, second = dsense.survey(tmp_path, tmp_path, clips=0), rows_in(tmp_path)
    assert (outcome.done, outcome.reused, [*second]) == (1, 1, ["0", "1"])
    assert second["0"] == first["0"]
    assert float(second["1"]["snr_db"]) == pytest.approx(0, abs=1.5)

    (tmp_path / "survey.csv").write_text("my own notes")
    with pytest.raises(dsense.DsenseError, match="--overwrite"):
        dsense.survey(tmp_path, tmp_path)
    assert (tmp_path / "survey.csv").read_text() == "my own notes"


def test_odd_files_get_a_row_and_a_bad_one_fails_alone(tmp_path, on):
    write(tmp_path / "in" / "empty.wav", np.zeros(0))
    write(tmp_path / "in" / "silent.wav", np.zeros((RATE, 2)))
    write(tmp_path / "in" / "short.wav", sentence(0)[8_000:8_050])
    (bad := tmp_path / "in" / "bad.wav").write_text("not audio")
    outcome = dsense.survey(tmp_path / "in", out := tmp_path / "out", **on)
    rows = {id: [row[x] for x in Measures._fields] for id, row in rows_in(out).items()}
    assert [*causes(outcome)] == ["bad"]
    assert "bad.wav" in (out / "failures.csv").read_text()
    assert rows["silent"] == ["1.0", "", "0.0", "0", "0.0", "", "", ""]
    assert rows["empty"] == ["0.0", *rows["silent"][1:]]
    assert outcome.facts["conditions"]["no speech"]["files"] == 3
    bad.unlink()
    assert not dsense.survey(tmp_path / "in", out, clips=0, **on).failures
    assert not (out / "failures.csv").exists()


@pytest.mark.slow
def test_the_blocks_of_a_long_recording_add_up(tmp_path, on):
    samples = np.zeros(125 * RATE, np.float32)
    for number, start in enumerate([3, 58, 119]):
        samples[start * RATE :][: len(sentence(number))] = sentence(number) / 2
    path = write(tmp_path / "long.flac", noisy := with_noise(samples, 5))
    dsense.survey(path, tmp_path / "out", clips=0, **on)
    row = {name: float(rows_in(tmp_path / "out")["long"][name]) for name in Measures._fields}
    assert row["seconds"] == 125
    assert row["snr_db"] == pytest.approx(5, abs=1)
    spoken = sum(len(sentence(number)) for number in range(3)) / len(samples)
    assert row["speech_share"] == pytest.approx(spoken, rel=0.2)
    assert row["loudness_lufs"] == pytest.approx(
        pyloudnorm.Meter(RATE).integrated_loudness(noisy), abs=0.2
    )


@pytest.mark.slow
def test_the_report_has_each_condition_with_a_clip(tmp_path, on):
    speech, hiss = sentence(0), np.random.default_rng(0).normal(0, 0.05, 3 * RATE)
    write(tmp_path / "in" / "<b>hiss.wav", hiss)
    write(tmp_path / "in" / "noisy.wav", with_noise(speech, 10) / 2)
    write(tmp_path / "in" / "clipped.wav", with_noise(speech, 30).clip(-0.1, 0.1)[: 2 * RATE])
    outcome = dsense.survey(tmp_path / "in", tmp_path / "out", **on)
    hours = {name: x["hours"] for name, x in outcome.facts["conditions"].items() if x["files"]}
    seconds = {"no speech": 3, "clipped": 2, "needs cleaning": len(speech) / RATE}
    assert {name: 3600 * x for name, x in hours.items()} == pytest.approx(seconds, abs=0.01)
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    titles = ["No speech: &lt;b&gt;hiss", "Clipped: clipped", "Needs cleaning: noisy"]
    assert re.findall(r'"clip">\s*<h3>(.*?)</h3>', page) == titles
    assert "clipped_share <= 0.001" in outcome.facts["where"]
    assert outcome.facts["where"].replace("<", "&lt;").replace(">", "&gt;") in page
    assert "--clips 0" in outcome.notes[-1]


@pytest.mark.slow
def test_records_of_a_shard_are_surveyed_and_chosen(tmp_path, on):
    with tarfile.open(tmp_path / "found.tar", "w") as shard:
        for name, snr_db in ("good", 20), ("bad", -8):
            shard.add(write(tmp_path / "a.wav", with_noise(sentence(0), snr_db) / 8), f"{name}.wav")
    dsense.survey(tmp_path / "found.tar", tmp_path / "out", clips=1, **on)
    table, cleaned = tmp_path / "out" / "survey.csv", tmp_path / "cleaned"
    dsense.enhance(table, cleaned, where="snr_db > 5", shards="tar", **on)
    with tarfile.open(*cleaned.glob("*.tar")) as shard:
        assert [name for name in shard.getnames() if name.endswith(".wav")] == ["good.wav"]
