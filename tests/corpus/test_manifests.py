"""Other toolkits' manifests, in and out again."""

import csv
import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import xarray as xr
from helpers import RATE, causes, read, sentence, write

import dsense
from dsense.audio.files import probe
from dsense.corpus.base import Enhanced
from dsense.corpus.inputs import read_corpus


@pytest.fixture(scope="module")
def lhotse(torch):
    return pytest.importorskip("lhotse", reason="needs the dev extra")


@pytest.fixture
def copying(on):
    """With no attenuation, an output is the very samples that were selected."""
    return {"enhancer": "logmmse", "max_attenuation_db": 0, **on}


@pytest.fixture
def talk(tmp_path):
    return read(write(tmp_path / "audio/talk.wav", np.r_[sentence(0), sentence(1)][: 4 * RATE]))


def json_lines(path, entries=None):
    if entries is None:
        return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    path.write_text("".join(json.dumps(each) + "\n" for each in entries))
    return path


def table(path, **dialect):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, **dialect))


def test_nemo(tmp_path, talk, copying):
    write(tmp_path / "audio/b.c.flac", talk[:20_001])
    entries = [
        {
            "audio_filepath": "audio/talk.wav",
            "offset": 1.5,
            "duration": 0.25,
            "text": "één",
            "x": [{"y": None}],
        },
        {"audio_filepath": str(tmp_path / "audio/talk.wav"), "offset": 3.5, "duration": 0.56},
        {"audio_filepath": "audio\\b.c.flac", "duration": 1.25, "text": "rounded down"},
        {"audio_filepath": "audio/talk.wav", "offset": 3.5, "duration": 9},
        {"audio_filepath": "audio/talk.wav", "offset": "soon"},
        {"text": "no file"},
    ]
    outcome = dsense.enhance(json_lines(tmp_path / "m.json", entries), tmp_path / "out", **copying)
    failed = causes(outcome)
    assert "ends at 4.000 s" in failed["audio/talk_3500-12500"] and "'soon'" in failed["line 5"]
    made = json_lines(tmp_path / "out/m.json")
    assert (len(made), len(failed)) == (3, 3)
    for old, new, samples in zip(
        entries, made, [talk[24_000:28_000], talk[56_000:], talk[:20_001]], strict=False
    ):
        np.testing.assert_array_equal(read(new["audio_filepath"]), samples)
        moved = {"audio_filepath": new["audio_filepath"], "duration": len(samples) / RATE}
        assert new == old | moved | ({"offset": 0} if "offset" in old else {})
    assert made[2]["audio_filepath"] == str(tmp_path / "out/audio/b.c.flac")


@pytest.mark.parametrize("duration", [4.06, 3.95, 4e8])
def test_a_wrong_duration_loses_and_allocates_nothing(tmp_path, talk, duration):
    manifest = json_lines(
        tmp_path / "m.jsonl", [{"audio_filepath": "audio/talk.wav", "duration": duration}]
    )
    [recording] = read_corpus(manifest).recordings
    audio = probe(recording.noisy.path).excerpt(recording.noisy.span)
    assert recording.id == "audio/talk"
    np.testing.assert_array_equal(audio.read(0, audio.n_samples)[:, 0], talk)


@pytest.mark.slow
def test_common_voice(tmp_path, copying):
    lines = [
        "client_id\tpath\tsentence\tup_votes",
        's1\ta.mp3\t"Never closed, =it said.\t2',
        's2\tb.mp3\t- Ça "va"\t',
    ]
    for name in "ab":
        write(tmp_path / f"clips/{name}.mp3", sentence(0))
    (tmp_path / "dev.tsv").write_text("\n".join([*lines, "s3\tgone.mp3\tx\t0\n"]), encoding="utf-8")
    outcome = dsense.enhance(
        tmp_path / "dev.tsv", tmp_path / "out", store=tmp_path / "s", **copying
    )
    assert list(causes(outcome)) == ["clips/gone"]
    assert (tmp_path / "out/dev.tsv").read_text(encoding="utf-8").splitlines() == [
        x.replace(".mp3", ".flac") for x in lines
    ]
    assert len(read(tmp_path / "out/clips/b.flac")) == len(read(tmp_path / "clips/b.mp3"))
    assert xr.open_zarr(tmp_path / "s").speaker.values.tolist() == ["s1", "s2"]


def test_our_own_keeps_its_cells_and_still_pairs_up(tmp_path, talk, copying):
    (tmp_path / "m.csv").write_text(
        "T\nID;Noisy;clean;Offset;duration;Text\n=a;audio/talk.wav;audio/talk.wav;1,5;2;- so; \n"
    )
    dsense.enhance(tmp_path / "m.csv", tmp_path / "out", **copying)
    [row] = table(tmp_path / "out/m.csv", delimiter=";")
    assert (row["ID"], row["Noisy"], row["Text"]) == ("=a", "./=a.wav", "- so")
    np.testing.assert_array_equal(read(tmp_path / "out/=a.wav"), talk[24_000:56_000])
    on = {name: copying[name] for name in ("client", "progress")}
    assert (
        dsense.score(tmp_path / "out", reference=tmp_path / "out/m.csv", **on).systems["noisy"][
            "sdr"
        ]
        > 90
    )


@pytest.fixture
def kaldi(tmp_path, talk):
    files = {
        "wav.scp": "r1 audio/talk.wav\nr2  cat audio/talk.wav; touch ran |\n",
        "segments": "u1 r1 0.5 1.25\nu2 r1 2 -1\nu3 r2 1 2\nu4 r9 0 1\n",
        "text": "u1 ONE  TWO\nu2\nu3 THREE\nu4 FOUR\n",
        "utt2spk": "u1 a\nu2 a\nu3 b\nu4 c\n",
        "spk2utt": "a u1 u2\nb u3\nc u4\n",
        "spk2gender": "a f\nb m\nc m\n",
        "feats.scp": "u1 noisy.ark:7\n",
    }
    (tmp_path / "data").mkdir()
    for name, text in files.items():
        (tmp_path / "data" / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    return tmp_path / "data"


def test_kaldis_commands_run_only_when_allowed(tmp_path, kaldi, talk, copying, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, out = causes(dsense.enhance(kaldi, "out", **copying)), tmp_path / "out"
    assert "--allow-commands" in failed["u3"] and "no recording 'r9'" in failed["u4"]
    assert not (tmp_path / "ran").exists() and not (out / "feats.scp").exists()
    texts = [(out / name).read_text() for name in ("text", "spk2utt", "spk2gender")]
    assert texts == ["u1 ONE  TWO\nu2 \n", "a u1 u2\n", "a f\n"]
    assert dsense.enhance(out / "failures.csv", out, allow_commands=True, **copying).done == 1
    again = dsense.enhance(kaldi / "wav.scp", out, allow_commands=True, **copying)
    assert (again.done, again.reused) == (0, 3) and not list(out.glob(".dsense/*/*.wav"))
    np.testing.assert_array_equal(read(out / "u3.wav"), talk[RATE : 2 * RATE])


@pytest.mark.slow
def test_lhotse_loads_our_kaldi_folder(tmp_path, kaldi, talk, copying, lhotse):
    dsense.enhance(kaldi, tmp_path / "out", **copying)
    recordings, supervisions, _ = lhotse.load_kaldi_data_dir(tmp_path / "out", RATE)
    lhotse.validate_recordings_and_supervisions(recordings, supervisions, read_data=True)
    np.testing.assert_array_equal(recordings["u2"].load_audio()[0], talk[2 * RATE :])
    assert (supervisions["u1"].speaker, supervisions["u1"].duration) == ("a", 0.75)


def test_a_command_that_fails_half_way_is_a_failure(tmp_path, talk, copying):
    (tmp_path / "wav.scp").write_text(
        f"a (head -c 999 {tmp_path}/audio/talk.wav; echo oops >&2; exit 3) | cat |\n"
    )
    outcome = dsense.enhance(tmp_path / "wav.scp", tmp_path / "out", allow_commands=True, **copying)
    assert "exited with status 3, saying 'oops'" in causes(outcome)["a"]


def test_lhotse_loads_the_same_cuts_from_ours(tmp_path, talk, copying, lhotse):
    stereo = lhotse.Recording.from_file(write(tmp_path / "two.wav", np.c_[talk, talk[::-1]]))
    words = lhotse.SupervisionSegment("s", "two", 0.1, 0.5, channel=1, text="é", custom={"k": [1]})
    mono = lhotse.Recording.from_file(tmp_path / "audio/talk.wav").to_cut()
    given = [
        lhotse.MonoCut("right", 1.25, 2, 1, [words], recording=stereo, custom={"note": "x"}),
        lhotse.MonoCut("left", 0, 1, 0, recording=stereo),
        stereo.to_cut().truncate(offset=1, duration=1).with_id("both"),
        mono,
        mono.perturb_speed(1.1).truncate(offset=1, duration=1).with_id("fast"),
    ]
    lhotse.CutSet.from_cuts([*given, mono.pad(9).with_id("mixed")]).to_file(
        tmp_path / "cuts.jsonl.gz"
    )
    outcome = dsense.enhance(tmp_path / "cuts.jsonl.gz", tmp_path / "out", **copying)
    assert list(causes(outcome)) == ["mixed"] and "MixedCut" in causes(outcome)["mixed"]
    made = list(lhotse.load_manifest(tmp_path / "out/cuts.jsonl.gz"))
    for old, new in zip(given, made, strict=True):
        lhotse.validate(new, read_data=True)
        assert (new.id, new.custom) == (old.id, old.custom)
        assert new.recording.sources[0].source.startswith(str(tmp_path / "out"))
        np.testing.assert_array_equal(new.load_audio(), old.load_audio())
    assert made[0].supervisions == [lhotse.utils.fastcopy(words, recording_id="right")]


@pytest.mark.parametrize(
    "name",
    [
        "audio.json",
        "libri/audio.json",
        "libri/cuts.json",
        "libri/cuts_no_feats.json",
        "ami/cuts.json",
        "ljspeech/cuts.json",
    ],
)
def test_lhotses_own_fixtures(shared, tmp_path, name, copying, lhotse, monkeypatch):
    monkeypatch.chdir(shared / "formats/lhotse")
    path = shared / "formats/lhotse/test/fixtures" / name
    outcome = dsense.enhance(path, tmp_path, allow_commands=True, **copying)
    assert set(causes(outcome)) <= {
        "recording-4"
    }  # it needs sox, and its channels differ in length
    given = {each.id: each for each in lhotse.load_manifest(path) if each.id != "recording-4"}
    made = {each.id: each for each in lhotse.load_manifest(tmp_path / path.name)}
    assert made.keys() == given.keys()
    for id, each in made.items():
        if id != "recording-3":  # lhotse needs sph2pipe for it
            np.testing.assert_array_equal(each.load_audio(), given[id].load_audio())


@pytest.mark.parametrize("name", ["common_voice.tsv", "nemo_fleurs.json", "nemo_no_duration.jsonl"])
def test_a_real_manifest_reads_the_same_as_windows_saves_it(shared, tmp_path, name):
    path = shutil.copy(shared / "formats/manifests" / name, tmp_path / name)
    text, plain = path.read_text(encoding="utf-8"), read_corpus(path)
    assert len(plain.recordings) == len(text.splitlines()) - name.endswith(".tsv")
    path.write_bytes((text + "\n\n").replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    for each in (path, tmp_path / f"{name}.gz"):
        assert (read_corpus(each).recordings, read_corpus(each).rejected) == (plain.recordings, [])


def test_a_manifest_of_no_audio_says_what_is_wanted(tmp_path):
    with pytest.raises(dsense.DsenseError, match="lhotse's recordings or cuts"):
        read_corpus(json_lines(tmp_path / "s.jsonl", [{"id": "s", "recording_id": "r"}]))


@pytest.mark.slow
def test_segments_are_mixed_and_trained_on_as_files_are(tmp_path, talk, small, on):
    entries = [{"audio_filepath": "audio/talk.wav", "offset": at, "duration": 1.5} for at in (0, 2)]
    noise = write(tmp_path / "noise.wav", np.random.default_rng(0).normal(0, 0.1, RATE))
    dsense.mix(json_lines(tmp_path / "m.json", entries), noise, tmp_path / "mixed", **on)
    assert [soundfile.info(x).frames for x in tmp_path.glob("mixed/clean/*")] == [24_000] * 2
    assert (
        dsense.extract(tmp_path / "mixed/manifest.csv", tmp_path / "s", pipeline=small, **on).done
        == 2
    )


def test_one_manifest_does_not_replace_anothers_audio(tmp_path, talk, copying):
    for name, offset in ("train", 0), ("dev", 1):
        (tmp_path / f"{name}.csv").write_text(f"id,noisy,offset\nu1,audio/talk.wav,{offset}\n")
    dsense.enhance(tmp_path / "train.csv", tmp_path / "out", **copying)
    with pytest.raises(dsense.DsenseError, match=r"another .* job, from .*train\.csv"):
        dsense.enhance(tmp_path / "dev.csv", tmp_path / "out", **copying)
    np.testing.assert_array_equal(read(tmp_path / "out/u1.wav"), talk)


def test_a_missing_file_is_not_taken_from_a_folder_above(tmp_path):
    for name in ("wav/1.wav", "dev/wav/2.wav"):
        write(tmp_path / name, np.zeros(9))
    entries = [{"audio_filepath": f"wav/{number}.wav"} for number in (1, 2)]
    recordings = read_corpus(json_lines(tmp_path / "dev/m.json", entries)).recordings
    assert {each.noisy.path.parent for each in recordings} == {tmp_path / "dev/wav"}


@pytest.mark.parametrize("text", ['"Hello," she said', '5" nail', '"Hello'])
def test_a_scripts_tsv_keeps_its_quotation_marks(tmp_path, text):
    (tmp_path / "m.tsv").write_text(f"id\tnoisy\ttext\na\taudio/talk.wav\t{text}\n")
    outputs = {"a": Enhanced(tmp_path / "out", "a.wav", RATE, RATE)}
    written = read_corpus(tmp_path / "m.tsv").rewriter.write_manifest(outputs)
    assert written == {"m.tsv": f"id\tnoisy\ttext\na\ta.wav\t{text}\n".encode()}


@pytest.mark.parametrize("name", ["start", "offest"])
def test_times_under_another_name_are_not_passed_over(tmp_path, name):
    (tmp_path / "m.csv").write_text(f"id,noisy,{name}\na,talk.wav,0\nb,talk.wav,2\n")
    with pytest.raises(dsense.DsenseError, match=f"'{name}' selects no segment"):
        read_corpus(tmp_path / "m.csv")


def test_what_is_timed_in_a_cut_stays_in_step(tmp_path, talk, copying, lhotse):
    from lhotse.supervision import AlignmentItem

    recording = lhotse.Recording.from_file(tmp_path / "audio/talk.wav")
    words = lhotse.SupervisionSegment(
        "s", "talk", 0, 1, alignment={"word": [AlignmentItem("a", 1.75, 0.5)]}
    )
    with lhotse.NumpyFilesWriter(tmp_path / "arrays") as writer:
        labels = writer.store_array("labels", np.arange(400), frame_shift=0.01, temporal_dim=0)
    custom = {"labels": labels, "target": recording, "voice": recording, "voice_unaligned": True}
    cut = lhotse.MonoCut("c", 1.5, 1, 0, [words], recording=recording, custom=custom)
    lhotse.CutSet([cut]).to_file(tmp_path / "cuts.jsonl")
    dsense.enhance(tmp_path / "cuts.jsonl", tmp_path / "out", **copying)
    [new] = lhotse.load_manifest(tmp_path / "out/cuts.jsonl")
    [word] = new.trim_to_alignments("word")
    np.testing.assert_array_equal(word.load_audio()[0], talk[28_000:36_000])
    np.testing.assert_array_equal(new.load_labels(), np.arange(150, 250))
    np.testing.assert_array_equal(new.load_target()[0], talk[24_000:40_000])
    assert new.voice == recording


def test_cuts_are_read_and_written_as_lhotse_loads_them(tmp_path, talk, copying, lhotse):
    two = lhotse.Recording.from_file(write(tmp_path / "two.wav", np.c_[talk, talk[::-1]]))
    said = [
        lhotse.SupervisionSegment(text, "two", start, 0.4, text=text, speaker="ann")
        for text, start in (("world", 0.5), ("hello", 0))
    ]
    cut = lhotse.MonoCut("plain", 1.25, 1, 0, said, recording=two, custom={"target": two})
    given = [
        cut,
        cut.resample(8_000).with_id("resampled"),
        cut.resample(8_000, recording_field="target").with_id("target-resampled"),
        cut.perturb_volume(0.5).with_id("quiet"),
        cut.drop_custom("target").perturb_speed(0.9).resample(22_050).with_id("slow"),
        lhotse.MultiCut("swapped", 1, 1, [1, 0], said, recording=two),
    ]
    lhotse.CutSet.from_cuts(given).to_file(path := tmp_path / "cuts.jsonl")
    labels = {"text": "hello world", "speaker": "ann"}
    assert {x.id: x.columns for x in read_corpus(path).recordings} == {x.id: labels for x in given}
    assert not dsense.enhance(path, tmp_path / "out", **copying).failures
    for old, new in zip(given, lhotse.load_manifest(tmp_path / "out/cuts.jsonl"), strict=True):
        lhotse.validate(new.drop_supervisions(), read_data=True)
        assert (new.id, new.start, new.duration) == (old.id, 0, old.duration)
        np.testing.assert_array_equal(new.load_audio(), old.load_audio())
        if old.has_custom("target"):
            np.testing.assert_array_equal(new.load_target(), old.load_target())
    assert len(read_corpus(tmp_path / "out").recordings) == len(given)


def test_a_custom_recordings_command_needs_permission(tmp_path, talk, copying):
    def recording(kind, source):
        sources = [{"type": kind, "channels": [0], "source": source}]
        return {"id": "r", "sources": sources, "sampling_rate": RATE}

    cut = {
        "start": 1,
        "duration": 1,
        "channel": 0,
        "recording": recording("file", "audio/talk.wav"),
    }
    custom = {"target": recording("command", f"touch {tmp_path}/ran")}
    path = json_lines(
        tmp_path / "c.jsonl", [cut | {"id": "a", "custom": custom}, cut | {"id": "b"}]
    )
    outcome = dsense.enhance(path, tmp_path / "out", **copying)
    assert "--allow-commands" in causes(outcome)["a"]
    assert outcome.done == 1 and not (tmp_path / "ran").exists()


def test_nemos_other_files_are_still_right(tmp_path, talk, copying, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(tmp_path / "clean.flac", talk[::-1])
    turns = [("talk", 0, 0.5, "a"), ("talk", 0.75, 1, "b"), ("talk", 2.5, 1, "c"), ("x", 1, 1, "d")]
    files = {
        "t.rttm": "".join("SPEAKER {} 1 {} {} <NA> <NA> {} <NA> <NA>\n".format(*x) for x in turns),
        "t.ctm": ";; words\ntalk 1 0.2 0.1 no\ntalk 1 1.5 0.25 yes 0.9\n",
        "t.uem": "talk 1 1.5 4\n",
        "t.txt": "yes",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    fields = {f"{name[2:].replace('txt', 'text')}_filepath": name for name in files}
    entry = {"audio_filepath": "~/audio/talk.wav", "target_filepath": "~/clean.flac", **fields}
    entries = [
        entry | {"offset": 1, "duration": 2, "id": "cut", "source_file": "tape 7"},
        entry | {"offset": 0, "duration": None, "id": "whole"},
        entry | {"offset": 2, "id": "lost", "rttm_filepath": "gone.rttm"},
    ]
    path, out = json_lines(tmp_path / "m.json", entries), tmp_path / "out"
    assert list(causes(dsense.enhance(path, out, **copying))) == ["lost"]
    cut, whole = json_lines(out / "m.json")
    assert {key: whole[key] for key in fields} == {k: str(tmp_path / x) for k, x in fields.items()}
    assert whole["target_filepath"] == str(tmp_path / "clean.flac")
    assert (cut["offset"], cut["source_file"]) == (0, "tape 7")
    np.testing.assert_array_equal(read(cut["target_filepath"]), talk[::-1][RATE : 3 * RATE])
    assert [Path(cut[key]).read_text() for key in fields] == [
        "SPEAKER cut 1 0.000000 0.750000 <NA> <NA> b <NA> <NA>\n"
        "SPEAKER cut 1 1.500000 0.500000 <NA> <NA> c <NA> <NA>\n",
        "cut 1 0.500000 0.250000 yes 0.9\n",
        "cut 1 0.500000 2.000000\n",
        "yes",
    ]
    (tmp_path / "t.uem").write_text("talk 1 2 4\n")
    again = dsense.enhance(path, out, prune=True, **copying)
    assert (again.done, again.facts["pruned"]) == (0, [])
    assert Path(cut["uem_filepath"]).read_text() == "cut 1 1.000000 2.000000\n"


def test_nemo_may_give_a_file_for_each_channel(tmp_path, talk, copying):
    write(tmp_path / "right.wav", talk[::-1])
    path = json_lines(tmp_path / "m.json", [{"noisy_filepath": ["audio/talk.wav", "right.wav"]}])
    dsense.enhance(path, tmp_path / "out", **copying)
    [entry] = json_lines(tmp_path / "out/m.json")
    np.testing.assert_array_equal(read(entry["noisy_filepath"]), np.c_[talk, talk[::-1]])


@pytest.mark.parametrize("given", ["cv", "cv/dev.tsv"])
def test_common_voice_loads_by_torchaudios_rule(tmp_path, copying, given):
    for name in "ab":
        write(tmp_path / f"cv/clips/{name}.mp3", sentence(0)[:RATE])
    (tmp_path / "cv/dev.tsv").write_text("client_id\tpath\tsentence\ns\ta.mp3\tA\ns\tb\tB\n")
    (tmp_path / "cv/reported.tsv").write_text("sentence\treason\nA\tother\n")
    out = tmp_path / "out"
    for floor in (0, 20):  # the second run replaces the clips
        assert dsense.enhance(tmp_path / given, out, **copying | {"max_attenuation_db": floor}).done
        rows = table(out / "dev.tsv", delimiter="\t")
        assert [(x["path"], x["sentence"]) for x in rows] == [("a.flac", "A"), ("b.flac", "B")]
        for path in (f"{out}/clips/{row['path']}" for row in rows):
            loaded = read(path if path.endswith(".mp3") else path + ".mp3")
            np.testing.assert_array_equal(loaded, read(path))
    assert [each.id for each in read_corpus(out / "clips").recordings] == ["a", "b"]
    assert not dsense.enhance(tmp_path / given, out, **copying).facts["without_input"]


@pytest.mark.parametrize(
    "files",
    [
        {"m.csv.gz": "id,noisy,text\nu,audio/talk.wav,één\n"},
        {"m.tsv.gz": "id\tnoisy\ttext\nu\taudio/talk.wav\téén\n"},
        {"cv.tsv.gz": "path\tsentence\naudio/talk.wav\téén\n"},
        {"wav.scp.gz": "r audio/talk.wav\n", "segments.gz": "u r 1 2\n", "text.gz": "u één\n"},
    ],
    ids=min,
)
def test_gzipped_in_and_out(tmp_path, talk, copying, files):
    for name, text in files.items():
        (tmp_path / name).write_bytes(gzip.compress(text.encode()))
    dsense.enhance(tmp_path / (first := next(iter(files))), out := tmp_path / "out", **copying)
    assert all(gzip.decompress((out / name).read_bytes()) for name in files)
    [again] = read_corpus(out / first).recordings
    assert again.columns["text"] == "één" and again.noisy.path.is_relative_to(out)


@pytest.mark.parametrize(
    ("cell", "text"), [('"Yes"', '"Yes"'), ('"Yes\nno"', "Yes\nno"), ('"Yes\tno"', "Yes\tno")]
)
def test_common_voice_is_quoted_only_where_a_spreadsheet_had_to(tmp_path, cell, text):
    (tmp_path / "cv.tsv").write_text(f"path\tsentence\tage\na.mp3\t{cell}\t\nb.mp3\tSo\t\n")
    assert [x.columns["text"] for x in read_corpus(tmp_path / "cv.tsv").recordings] == [text, "So"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"audio_filepath": "a.wav",}', "line 1: it is not a JSON object"),
        (
            '{"id": "a", "start": null, "duration": 1, "channel": 0, "recording": {"sources": '
            '[{"type": "file", "channels": [0], "source": "a.wav"}]}}',
            "line 1: a cut needs a start",
        ),
    ],
)
def test_a_manifest_of_one_bad_line_names_the_cause(tmp_path, line, cause):
    (tmp_path / "m.jsonl").write_text(line)
    with pytest.raises(dsense.DsenseError, match=cause):
        read_corpus(tmp_path / "m.jsonl")


def test_a_kaldi_folder_names_what_it_leaves_out(tmp_path):
    (tmp_path / "wav.scp").write_text("r a.wav\nr b.wav\nspare c.wav\n")
    (tmp_path / "segments").write_text("u r 0 1\nu r 1 2\n")
    corpus = read_corpus(tmp_path)
    assert [(x.id, x.noisy.path.name) for x in corpus.recordings] == [("u", "a.wav")]
    assert len(corpus.rejected) == 2 and "(spare)" in corpus.notes[0]


def test_a_tables_other_paths_still_lead_to_their_files(tmp_path, talk):
    (tmp_path / "a.txt").touch()
    (tmp_path / "m.csv").write_text("id,noisy,text_path,label\na,audio/talk.wav,a.txt,a.txt\n")
    outputs = {"a": Enhanced(tmp_path / "out", "a.wav", RATE, RATE)}
    written = read_corpus(tmp_path / "m.csv").rewriter.write_manifest(outputs)["m.csv"]
    assert written.decode().splitlines()[1] == f"a,a.wav,{tmp_path}/a.txt,a.txt"


def test_noise_may_be_listed_as_noisy(tmp_path, talk, on):
    write(tmp_path / "hiss.wav", np.random.default_rng(0).normal(0, 0.1, RATE))
    (tmp_path / "noise.csv").write_text("id,noisy\nhiss,hiss.wav\n")
    assert dsense.mix(tmp_path / "audio", tmp_path / "noise.csv", tmp_path / "out", **on).done == 1


def test_a_chosen_channel_still_pairs_up(tmp_path, talk, copying, on):
    write(tmp_path / "two.wav", np.c_[talk, talk[::-1]])
    (tmp_path / "m.csv").write_text("id,noisy,clean,use_channels\na,two.wav,two.wav,1.0\n")
    dsense.enhance(tmp_path / "m.csv", tmp_path / "out", **copying)
    scored = dsense.score(tmp_path / "out", reference=tmp_path / "out/m.csv", metrics="sdr", **on)
    assert not scored.failures and scored.systems["noisy"]["sdr"] > 90
