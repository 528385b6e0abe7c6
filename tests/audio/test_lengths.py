"""Files that are cut off, and manifests whose durations are wrong."""

import json
import struct

import numpy as np
import pytest
from helpers import RATE, causes, encoded, sentence, write

import dsense
from dsense.audio.files import probe
from dsense.errors import AudioError

SPEECH = np.resize(sentence(0), 8 * RATE)
BY_FFMPEG = {
    **{"m4a": "aac", "webm": "libopus", "mka": "flac", "flv": "aac", "avi": "mp2"},
    **{"wv": "wavpack", "tta": "tta"},
}
BY_LIBSNDFILE = ["wav", "rf64", "w64", "aiff", "caf", "au", "nist", "flac", "mp3", "ogg"]


@pytest.mark.parametrize("suffix", [*BY_LIBSNDFILE, *BY_FFMPEG])
@pytest.mark.parametrize("share", [0.13, 0.8])
def test_a_file_that_is_cut_off_is_refused(tmp_path, suffix, share):
    path = tmp_path / f"a.{suffix}"
    if codec := BY_FFMPEG.get(suffix):
        encoded(path, SPEECH, RATE, codec, **({"movflags": "faststart"} if suffix == "m4a" else {}))
    else:
        write(path, SPEECH)
    assert probe(path).seconds == pytest.approx(8, abs=0.2)
    content = path.read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(AudioError, match=rf"a\.{suffix}: (cut off|unreadable|empty)"):
        probe(path)


def test_a_cut_off_wav_costs_only_itself(tmp_path, on):
    content = write(tmp_path / "in/good.wav", SPEECH[:RATE]).read_bytes()
    (tmp_path / "in/cut.wav").write_bytes(content[: len(content) * 13 // 100])
    outcome = dsense.enhance(tmp_path / "in", tmp_path / "out", enhancer="logmmse", **on)
    assert outcome.done == 1 and "cut.wav: cut off; it holds only 13%" in causes(outcome)["cut"]


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000, 0x80000000, 16 * RATE + 44])
def test_a_streamed_wav_is_whole(tmp_path, size):
    content = write(path := tmp_path / "a.wav", SPEECH).read_bytes()
    path.write_bytes(content[:40] + struct.pack("<I", size) + content[44:])
    assert probe(path).n_samples == len(SPEECH)


@pytest.mark.parametrize("kind", ["nemo.jsonl", "table.csv", "lhotse.jsonl", "wav.scp"])
def test_a_wrong_duration_is_named(tmp_path, kind, on):
    stated, lines = {"long": 9.0, "short": 0.5, "rounded": 1.06}, []
    for id, seconds in stated.items():
        path = str(write(tmp_path / f"{id}.wav", SPEECH[:RATE]))
        sources = [{"type": "file", "channels": [0], "source": path}]
        sizes = {"sampling_rate": RATE, "num_samples": int(seconds * RATE), "duration": seconds}
        by_kind = {
            "nemo.jsonl": json.dumps({"audio_filepath": path, "duration": seconds}),
            "table.csv": f"{id},{path},{seconds}",
            "lhotse.jsonl": json.dumps({"id": id, "sources": sources, **sizes}),
            "wav.scp": f"{id} {path}",
        }
        lines.append(by_kind[kind])
    (tmp_path / kind).write_text("id,noisy,duration\n" * (kind == "table.csv") + "\n".join(lines))
    (tmp_path / "utt2dur").write_text("".join(f"{id} {x}\n" for id, x in stated.items()))
    outcome = dsense.enhance(tmp_path / kind, tmp_path / "out", enhancer="logmmse", **on)
    long, short = (each for each in outcome.notes if "the manifest gives a duration" in each)
    assert "9 s" in long and "long.wav lasts 1.00 s" in long and "short.wav" in short
    assert outcome.done == 3
