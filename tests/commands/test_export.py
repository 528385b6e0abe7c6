"""`enhance` with --where, --split, --rate, --format and --loudness, into files."""

import csv
import json

import numpy as np
import pyloudnorm
import pytest
import soundfile
import soxr
from helpers import RATE, causes, read, snr_db, write
from shard_makers import clean, load_dataset, long_talk, noisy

import dsense
from dsense.corpus.inputs import read_corpus
from dsense.corpus.parts import labels_of_part, with_length
from dsense.dsp.resampling import resample, resampled_pieces
from dsense.errors import DsenseError


@pytest.fixture
def enhance(on):
    """With all of the input mixed back in, so that only the export changes the audio."""
    options = {"enhancer": "logmmse", "max_attenuation_db": 0, **on}
    return lambda *paths, **more: dsense.enhance(*paths, **options | more)


def rows_in(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("seed", range(6))
def test_pieces_are_resampled_as_the_whole_is(seed):
    rng = np.random.default_rng(seed)
    rates = rng.choice([8_000, 11_025, 16_000, 44_100, 48_000], 2, replace=False).tolist()
    samples = rng.normal(0, 0.1, (rng.integers(1, 9_000), 2)).astype(np.float32)
    pieces = np.split(samples, np.sort(rng.integers(0, len(samples), 3)))
    made = np.concatenate([*resampled_pieces(pieces, 2, *rates)])
    np.testing.assert_allclose(made[:, 1], resample(samples[:, 1], *rates), atol=1e-5)


@pytest.mark.parametrize(
    ("format", "subtype", "least_db"),
    [("flac", "PCM_24", 40), ("wav", "FLOAT", 40), ("opus", "OPUS", 10)],
)
def test_rate_format_and_loudness(tmp_path, enhance, format, subtype, least_db):
    with soundfile.SoundFile(source := tmp_path / "a.wav", "w", RATE, 1, "FLOAT") as file:
        file.artist = "someone"
        file.write(clean(9) / 10)
    enhance(source, tmp_path / "out", rate_hz=24_000, format=format.upper(), loudness_lufs=-26)
    with soundfile.SoundFile(tmp_path / f"out/a.{format}") as file:
        assert (file.samplerate, file.subtype, file.artist) == (24_000, subtype, "someone")
        made = file.read()
    assert pyloudnorm.Meter(24_000).integrated_loudness(made) == pytest.approx(-26, abs=0.4)
    ideal = soxr.resample(clean(9), RATE, 24_000)
    assert snr_db(ideal * made.std() / ideal.std(), made) > least_db


def test_loudness_never_clips_and_leaves_silence_alone(tmp_path, enhance):
    write(tmp_path / "in/a.wav", clean(0))
    write(tmp_path / "in/b.wav", np.zeros(RATE))
    write(tmp_path / "in/c.wav", np.zeros(0))
    outcome = enhance(tmp_path / "in", tmp_path / "out", loudness_lufs=-3, rate_hz=8_000)
    assert 0.8 < np.abs(read(tmp_path / "out/a.wav")).max() < 0.9 and outcome.done == 3
    assert "1 file stayed below" in outcome.notes[0] and not read(tmp_path / "out/b.wav").any()


@pytest.mark.parametrize(
    "options",
    [
        {"rate_hz": 16},
        {"format": "mp3"},
        {"format": "opus", "rate_hz": 44_100},
        {"loudness_lufs": 23},
        {"shards": "zip"},
        {"split": True},
    ],
)
def test_bad_options_are_refused(tmp_path, options):
    with pytest.raises(DsenseError):
        dsense.enhance(write(tmp_path / "a.wav", noisy(0)), tmp_path / "b.wav", **options)
    assert not (tmp_path / "b.wav").exists()


def test_a_manifest_states_the_new_rate(tmp_path, enhance):
    lhotse = pytest.importorskip("lhotse")
    recording = lhotse.Recording.from_file(write(tmp_path / "a.wav", noisy(1)))
    cuts = [recording.to_cut().with_id("plain"), recording.to_cut().resample(8_000).with_id("odd")]
    lhotse.CutSet.from_cuts(cuts).to_file(tmp_path / "cuts.jsonl")
    outcome = enhance(tmp_path / "cuts.jsonl", tmp_path / "out", rate_hz=22_050, format="flac")
    [cut] = lhotse.load_manifest(tmp_path / "out/cuts.jsonl")
    lhotse.validate(cut, read_data=True)
    assert cut.sampling_rate == 22_050 and list(causes(outcome)) == ["odd"]


@pytest.mark.slow
def test_split_lists_each_part_with_its_source(tmp_path, enhance):
    talk, out = long_talk(), tmp_path / "out"
    for name, samples in {"talk": talk, "short": noisy(0), "hush": np.zeros(31 * RATE)}.items():
        write(tmp_path / f"{name}.wav", samples)
    lines = [f"{x},{x}.wav,{x}.wav,s,said {x}" for x in ("talk", "short", "hush")]
    (source := tmp_path / "all.csv").write_text("\n".join(["id,noisy,clean,speaker,text", *lines]))
    for done in (3, 0):
        outcome = enhance(source, out, split=True, max_attenuation_db=None)
        assert (outcome.done, outcome.facts["without_speech"]) == (done, ["hush"])
    *parts, short = rows_in(out / "all.csv")
    assert (short["noisy"], short["text"]) == ("short.wav", "said short") and parts[1:]
    for row, recording in zip(parts, read_corpus(out / "all.csv").recordings, strict=False):
        start, stop = (round(float(row[x]) * RATE) for x in ("source_start", "source_end"))
        assert (row["source_id"], row["speaker"], row["text"]) == ("talk", "s", "")
        assert snr_db(talk[start:stop], read(recording.noisy.path)) > 15
        assert recording.clean.span.samples_in("", len(talk), RATE) == (start, stop)
    (out / parts[0]["noisy"]).unlink()
    assert enhance(source, out, split=True, max_attenuation_db=None).done == 1
    write(tmp_path / "talk.wav", np.pad(talk[: 5 * RATE], (0, 26 * RATE)))
    enhance(source, out, split=True, max_attenuation_db=None)
    assert {x.name for x in out.glob("*.wav")} == {x["noisy"] for x in rows_in(out / "all.csv")}


def test_a_part_keeps_only_labels_that_are_true_of_it():
    kept = {"speaker": "s1", "title": "A talk about the weather", "sentence_id": 3, "v": [0.1, 2]}
    of_whole = {
        **{"Transcription": "a", "normalized_text": "a", "start": 2.5, "asr": "word " * 40},
        **{"zh": "天" * 60, "cues": [{"start": 0, "w": "a"}], "items": [["a", 0.1, 0.3]]},
        **{"regions": [[0, 1.5], [2, 9]], "normalized": "a", "length": 33, "numFrames": 9},
    }
    assert labels_of_part(kept | of_whole | {"meta": of_whole | {"duration": 33}}) == kept
    lengths = labels_of_part({"audio_duration": 33, "duration_ms": 33_000})
    assert with_length(lengths, 8_000, 16_000) == {"audio_duration": 0.5, "duration_ms": 500}


def test_where_keeps_and_never_prunes_the_outputs_that_it_drops(tmp_path, enhance):
    lines = [f"u{n},{write(tmp_path / f'u{n}.wav', noisy(n))},{n},1800" for n in range(3)]
    (source := tmp_path / "all.csv").write_text("\n".join(["id,noisy,snr_db,seconds", *lines]))
    enhance(source, out := tmp_path / "out")
    outcome = enhance(source, out, where="snr_db > 1", prune=True)
    assert (outcome.reused, outcome.facts["dropped_hours"], outcome.facts["pruned"]) == (1, 1, [])
    assert "dropped 2 files (1.0 hours)" in outcome.notes[0] and (out / "u0.wav").exists()
    assert [row["id"] for row in rows_in(out / "all.csv")] == ["u2"]


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_datasets_loads_an_enhanced_audio_folder(tmp_path, enhance, name):
    rows = []
    for n in range(3):
        write(tmp_path / f"in/train/clips/{n}.ogg", noisy(n))
        write(tmp_path / f"in/train/{n}.wav", clean(n))
        rows.append({"file_name": f"clips/{n}.ogg", "clean_file_name": f"{n}.wav", "grade": n})
    lines = [",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)]
    lines = lines if name.endswith("csv") else map(json.dumps, rows)
    (tmp_path / "in/train" / name).write_text("\n".join(lines))
    assert enhance(tmp_path / "in", tmp_path / "out", where="grade > 0").done == 2
    found = load_dataset(tmp_path / "out")
    for n, row in zip((1, 2), found.data.to_pylist(), strict=True):
        assert row["grade"] == n and row["audio"]["path"].endswith(f"out/train/clips/{n}.flac")
        np.testing.assert_array_equal(
            read(row["clean"]["path"]), read(tmp_path / f"in/train/{n}.wav")
        )


def test_a_split_with_nothing_selected_is_left_out(tmp_path, enhance):
    for split in "train", "test":
        write(tmp_path / f"in/{split}/a.wav", noisy(0))
        (tmp_path / f"in/{split}/metadata.csv").write_text(f"file_name,use\na.wav,{split}")
    enhance(tmp_path / "in", tmp_path / "out", where="use = 'train'")
    assert load_dataset(tmp_path / "out").data["use"].to_pylist() == ["train"]


def test_split_leaves_no_earlier_manifest_that_states_the_old_rate(tmp_path, enhance):
    lhotse = pytest.importorskip("lhotse")
    recording = lhotse.Recording.from_file(write(tmp_path / "a.wav", noisy(0)))
    lhotse.RecordingSet([recording]).to_file(source := tmp_path / "all.jsonl")
    enhance(source, tmp_path / "out")
    enhance(source, tmp_path / "out", split=True, rate_hz=8_000)
    assert [each.name for each in (tmp_path / "out").glob("all.*")] == ["all.csv"]
