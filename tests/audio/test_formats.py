"""Audio files as they come: odd formats, and headers that lie."""

import csv
import doctest
import struct

import av
import numpy as np
import pytest
import soundfile
from helpers import RATE, UNPADDED, causes, encoded, read, sentence, snr_db, write

import dsense
from dsense.audio import encodings
from dsense.audio.encodings import Encoding
from dsense.audio.files import probe
from dsense.audio.locations import Span
from dsense.audio.tags import Tags
from dsense.audio.writing import write as write_pieces
from dsense.errors import AudioError


def sweep(seconds):
    """Loud noise first, so that a guess at a variable bit rate comes out too high."""
    time = np.arange(seconds * RATE)
    return np.sin(time**1.05 / 30) / 4 + np.random.default_rng(0).normal(0, 0.1, len(time)) * (
        time < RATE
    )


def described(path):
    with av.open(str(path)) as file:
        stream = file.streams.audio[0]
        frames = list(file.decode(stream))
        return (
            stream.codec_context.name,
            frames[0].sample_rate,
            frames[0].layout.nb_channels,
            sum(x.samples for x in frames),
        )


@pytest.mark.slow
def test_every_real_file_keeps_its_shape_and_level(shared, tmp_path, on):
    root = shared / "formats"
    with (root / "index.csv").open() as file:
        files = [row for row in csv.DictReader(file) if row["frames"]]
    (tmp_path / "all.csv").write_text(
        "id,noisy\n" + "".join(f"{n},{root / x['file']}\n" for n, x in enumerate(files))
    )
    outcome = dsense.enhance(tmp_path / "all.csv", tmp_path / "out", max_attenuation_db=0, **on)
    assert (causes(outcome), outcome.done) == ({}, len(files))
    for number, row in enumerate(files):
        [output], (kind, _, coding) = (
            tmp_path.glob(f"out/{number}.*"),
            row["encoding"].partition("/"),
        )
        shape = tuple(int(row[name]) for name in ("rate", "channels", "frames"))
        shape = (*shape[:2], UNPADDED.get(row["file"], shape[2]))
        if coding == "ALAC":
            assert described(output) == ("alac", *shape) and output.suffix == ".m4a"
            assert probe(output).digest == probe(root / row["file"]).digest
            continue
        about = soundfile.info(output)
        assert (about.samplerate, about.channels, about.frames) == shape, row["file"]
        if coding.startswith(("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")):
            assert (about.format, about.subtype) == (kind, coding)
            given = (
                soundfile.read(root / row["file"], about.frames)[0]
                if "45-" not in row["file"]
                else None
            )
            assert given is None or np.abs(read(output) - given).max() < 1e-6, row["file"]
        else:
            assert (about.format, output.suffix) == ("FLAC", ".flac")


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.m4a", "aac"),
        ("a.aac", "aac"),
        ("a.webm", "libopus"),
        ("a.mp3", "libmp3lame"),
        ("a.wv", "wavpack"),
        ("a.ogg", None),
    ],
)
def test_a_stretch_is_the_same_as_in_the_whole(tmp_path, name, codec):
    path = tmp_path / name
    audio = probe(encoded(path, sweep(45), RATE, codec) if codec else write(path, sweep(45)))
    whole, rate = audio.read(0, audio.n_samples), audio.encoding.rate_hz
    assert audio.seconds == pytest.approx(45, abs=0.2)
    for start in (17, 21 * rate + 5, 44 * rate, int(44.8 * rate)):
        assert snr_db(whole[start:][:5_000], audio.read(start, start + 5_000)) > 45
    cut = audio.excerpt(Span(33.0, 2.0))
    assert snr_db(whole[33 * rate : 35 * rate], cut.read(0, cut.n_samples)) > 45


@pytest.mark.parametrize(
    ("name", "codec"), [("a.m4a", "alac"), ("a.wv", "wavpack"), ("a.tta", "tta")]
)
def test_a_lossless_format_of_ffmpegs_comes_back_whole(tmp_path, name, codec, on):
    given = encoded(tmp_path / "in" / name, sentence(0), RATE, codec)
    dsense.enhance(given.parent, tmp_path / "out", max_attenuation_db=0, **on)
    assert described(tmp_path / "out" / name) == described(given)
    assert probe(tmp_path / "out" / name).digest == probe(given).digest


def with_data_size(path, size):
    content = bytearray(write(path, sweep(5)).read_bytes())
    content[40:44] = struct.pack("<I", size)
    path.write_bytes(content)
    return path


def test_the_decoded_samples_count_and_not_the_headers(tmp_path):
    ogg = write(tmp_path / "one.ogg", sweep(5)).read_bytes()
    (tmp_path / "two.ogg").write_bytes(ogg + write(tmp_path / "one.ogg", sweep(4)).read_bytes())
    mp3 = encoded(tmp_path / "one.mp3", sweep(3), 48_000, "libmp3lame").read_bytes()
    (tmp_path / "two.mp3").write_bytes(mp3 + mp3)
    for path, seconds in {
        tmp_path / "two.mp3": 2,
        with_data_size(tmp_path / "huge.wav", 0xFFFFFFFF): 5,
        with_data_size(tmp_path / "none.wav", 0): 5,
        encoded(tmp_path / "bare.mp3", sweep(30), RATE, "libmp3lame", write_xing="0"): 30,
        tmp_path / "two.ogg": 9,
    }.items():
        assert probe(path).seconds == pytest.approx(seconds, abs=0.15), path
    with pytest.raises(AudioError, match=r"stale\.wav: its header stops at 1\.00 s, but more"):
        probe(with_data_size(tmp_path / "stale.wav", 2 * RATE))


def test_a_tag_that_is_not_utf_8_does_no_harm(tmp_path):
    content = encoded(path := tmp_path / "a.m4a", sweep(1), RATE, "aac").read_bytes()
    assert b"SoundHandler" in content
    path.write_bytes(content.replace(b"SoundHandler", b"Sound\xe9\xe9\xffdler"))
    assert probe(path).seconds == pytest.approx(1, abs=0.15)


def test_a_large_tag_is_not_taken_for_audio(tmp_path):
    path = write(tmp_path / "a.wav", sweep(1))
    path.write_bytes(path.read_bytes() + b"id3 " + struct.pack("<I", 99_000) + b"x" * 99_000)
    assert probe(path).n_samples == RATE


def test_a_playlist_is_not_followed(tmp_path):
    write(tmp_path / "other.wav", sweep(1))
    (tmp_path / "a.m4a").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(AudioError, match="unreadable"):
        probe(tmp_path / "a.m4a")


def test_input_past_a_limit_is_refused(tmp_path, monkeypatch):
    with pytest.raises(AudioError, match="10 Hz, is not from"):
        probe(write(tmp_path / "slow.wav", np.zeros(99), 10))
    monkeypatch.setattr("dsense.audio.files.MOST_VALUES_A_MINUTE", 1_000)
    with pytest.raises(AudioError, match="Split its channels"):
        probe(write(tmp_path / "wide.wav", np.zeros((99, 11))))


@pytest.mark.parametrize(
    ("given", "n_samples", "expected"),
    [
        (("WAV", "PCM_16", 2), 2**30, ("RF64", None)),
        (("WAV", "GSM610", 1), 9, ("FLAC", ".flac")),
        (("OGG", "VORBIS", 9), 9, ("WAV", ".wav")),
    ],
)
def test_a_copy_is_in_a_format_that_can_hold_it(given, n_samples, expected):
    copy, suffix = Encoding(RATE, given[2], *given[:2]).for_copy(n_samples)
    assert (copy.format, suffix) == expected


def test_samples_are_rounded_to_the_nearest(tmp_path):
    steps = np.c_[[-0.7, -0.3, 0.3, 0.7]]
    write_pieces(tmp_path / "a.wav", Encoding(RATE, 1, "WAV", "PCM_16"), [steps / 32_768])
    assert soundfile.read(tmp_path / "a.wav", dtype="int16")[0].tolist() == [-1, 0, 0, 1]


def test_a_hole_is_refused_but_a_cut_off_ending_is_read(tmp_path):
    content = bytearray(write(tmp_path / "a.ogg", np.tile(sentence(0), 5)).read_bytes())
    content[len(content) // 2 : len(content) // 2 + 10] = bytes(10)
    (tmp_path / "a.ogg").write_bytes(content)
    with pytest.raises(AudioError, match="a part of it is missing"):
        probe(tmp_path / "a.ogg")
    path = encoded(tmp_path / "a.aac", sweep(5), RATE, "aac")
    path.write_bytes(path.read_bytes()[:-50])
    assert probe(path).seconds == pytest.approx(5, abs=0.2)


def test_opus_saved_from_the_middle_of_a_stream_stays_in_step(tmp_path):
    pages = encoded(tmp_path / "a.opus", sweep(24), 48_000, "libopus").read_bytes().split(b"OggS")
    (tmp_path / "a.opus").write_bytes(b"OggS".join(pages[:3] + pages[5:]))
    audio = probe(tmp_path / "a.opus")
    whole = audio.read(0, audio.n_samples)
    assert snr_db(whole[100_000:105_000], audio.read(100_000, 105_000)) > 45


def test_a_copyright_after_the_audio_is_not_taken_for_more(tmp_path):
    path = write(tmp_path / "a.aiff", sweep(1))
    path.write_bytes(path.read_bytes() + b"(c) " + struct.pack(">I", 500) + b"x" * 500)
    assert probe(path).n_samples == RATE


def test_videos_in_a_folder_are_not_passed_over(tmp_path, on):
    for name, codec in {"a.avi": "mp2", "b.m4v": "aac", "c.mpg": "mp2", "d.ts": "aac"}.items():
        encoded(tmp_path / "in" / name, sweep(3), RATE, codec)
    outcome = dsense.enhance(tmp_path / "in", tmp_path / "out", enhancer="logmmse", **on)
    assert (outcome.done, outcome.failures) == (4, [])


def test_the_example_in_the_docstring():
    results = doctest.testmod(encodings)
    assert results.attempted and not results.failed


@pytest.mark.parametrize(("rate_hz", "channels"), [(8_000, 1), (16_000, 1), (48_000, 2)])
def test_opus_is_written_in_step_at_its_rate_and_length(tmp_path, rate_hz, channels):
    phases = np.cumsum(np.linspace(200, 900, rate_hz // 2 + 7)) / rate_hz
    samples = np.tile(np.float32(0.3 * np.sin(2 * np.pi * phases))[:, None], channels)
    path, tags = tmp_path / "a.opus", Tags([("title", "Café")])
    encoding = Encoding(rate_hz, channels, "OGG", "OPUS")
    write_pieces(path, encoding, np.split(samples, [1_001]), tags)
    decoded, found_hz = soundfile.read(path, always_2d=True)
    assert (found_hz, decoded.shape) == (rate_hz, samples.shape)
    assert np.std(decoded - samples) < np.std(samples) / 3
    assert probe(path).text_tags().text == tags.text
