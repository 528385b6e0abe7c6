"""What is read and written has the times, length, channels and labels that a player shows."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
from helpers import RATE, encoded, sentence, snr_db, write

import dsense
from dsense.audio import ffmpeg
from dsense.audio.files import probe
from dsense.audio.locations import Span
from dsense.audio.timeline import Packet, with_gaps
from dsense.audio.writing import write as write_pieces

HZ = 48_000
TAGS = {"artist": "Zoë", "title": "A talk", "copyright": "CC0"}


def chirp(n_samples, rate=HZ):
    time = np.arange(n_samples) / rate
    return (0.3 * np.sin(2 * np.pi * (200 * time + 20 * time**2))).astype(np.float32)


def muxed(path, codec, parts, layout="mono", *, rate=HZ, tags=(), picture=False, cover=None):
    """`parts` has (sample, channel) arrays by their first sample."""
    with av.open(str(path), "w", "mp4" if cover and codec == "alac" else None) as file:
        file.metadata.update(tags)
        options = {"strict": "experimental", "b": "256k" if codec == "aac" else "0"}
        stream = file.add_stream(codec, rate, options if "mp" not in codec else {}, layout=layout)
        if picture or cover:
            video = file.add_stream("png" if cover else "libvpx-vp9", 10, width=16, height=16)
            if cover:
                video.pix_fmt, video.disposition = "rgb24", av.stream.Disposition.attached_pic.value
            for number in range(1 if cover else 30):
                image = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
                image.pts, image.time_base = number, Fraction(1, 10)
                file.mux(video.encode(image))
            file.mux(video.encode(None))
        frames = []
        for samples in parts.values():
            frames.append(av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", layout))
            frames[-1].sample_rate, frames[-1].time_base = rate, Fraction(1, rate)
        frames[0].pts, (first, *later) = 0, parts
        seam = len(parts[first])
        for frame in frames[1:]:
            frame.pts = seam
        for packet in [x for frame in [*frames, None] for x in stream.encode(frame)]:
            shift = later[0] - seam if later and packet.pts >= seam else first
            packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
            file.mux(packet)
    return path


def copy_of(audio):
    encoding, suffix = audio.encoding.for_copy(audio.n_samples)
    path = audio.path.with_name(f"copy{suffix or audio.path.suffix}")
    write_pieces(path, encoding, audio.pieces(0, audio.n_samples), audio.tags())
    assert snr_db(audio.read(0, audio.n_samples), probe(path).read(0, audio.n_samples)) > 60
    return path


def played(path):
    """FFmpeg's view: the tags, and the power in each loudspeaker."""
    with av.open(str(path)) as file:
        stream = file.streams.audio[0]
        tags = {name.lower(): x for name, x in (stream.metadata | file.metadata).items()}
        planar, names = av.AudioResampler("fltp"), [x.name for x in stream.layout.channels]
        frames = [x.to_ndarray() for frame in file.decode(stream) for x in planar.resample(frame)]
    return tags, dict(zip(names, np.mean(np.hstack(frames) ** 2, axis=1), strict=True))


@pytest.mark.parametrize(
    ("name", "codec", "layout"),
    [
        *(("a.opus", "libopus", x) for x in ("3.0", "quad", "5.0", "5.1", "6.1", "7.1")),
        *(("a.flac", "flac", x) for x in ("2.1", "5.1", "FC+LFE")),
        *((x, "pcm_s16le", "4.0") for x in ("a.wav", "a.w64", "a.caf", "a.mov")),
        ("a.aiff", "pcm_s16be", "5.1"),
        ("a.wav", "pcm_f32le", "5.1(side)"),
        ("a.webm", "libopus", "5.1"),
        ("a.m4a", "aac", "4.0"),
        ("a.m4a", "alac", "5.1"),
        ("a.ac3", "ac3", "3.0(back)"),
        ("a.wv", "wavpack", "7.1.4"),
    ],
)
def test_each_loudspeaker_keeps_its_sound(tmp_path, name, codec, layout):
    count = av.AudioLayout(layout).nb_channels
    samples = chirp(HZ // 4)[:, None] * np.linspace(0.2, 1, count, dtype=np.float32)
    given = muxed(tmp_path / name, codec, {0: samples}, layout)
    assert played(copy_of(probe(given)))[1] == pytest.approx(played(given)[1], rel=0.05, abs=1e-5)


def test_speech_in_the_centre_of_vorbis_comes_out_there(tmp_path, on):
    samples = np.zeros((RATE, 6))
    samples[:, 1] = sentence(0)[:RATE]  # Vorbis has the centre second, and FLAC third
    write(tmp_path / "in/a.ogg", samples)
    dsense.enhance(tmp_path / "in", tmp_path / "out", enhancer="logmmse", **on)
    powers = played(tmp_path / "out/a.flac")[1]
    assert [name for name, power in powers.items() if power > 1e-7] == ["FC"]


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.webm", "libopus"), ("a.opus", "libopus"), ("a.m4a", "aac"), ("a.mka", "flac")],
)
@pytest.mark.parametrize("gap", [HZ, HZ * 6 // 100])
def test_a_gap_is_silence(tmp_path, name, codec, gap):
    samples = chirp(12 * HZ)
    parts = {0: samples[: 2 * HZ], 2 * HZ + gap: samples[2 * HZ :]}
    audio = probe(muxed(tmp_path / name, codec, parts))
    assert audio.n_samples == 12 * HZ + gap
    whole = audio.read(0, audio.n_samples)[:, 0]
    assert np.count_nonzero(whole == 0) >= gap
    assert snr_db(samples[4 * HZ :], whole[4 * HZ + gap :]) > 15
    for start in (1.0, 2.5, 10.0):
        cut = audio.excerpt(Span(start, 2.0)).read(0, 2 * HZ)[:, 0]
        assert snr_db(whole[int(start * HZ) :][: 2 * HZ], cut) > 40


@pytest.mark.parametrize(("name", "codec"), [("a.webm", "libopus"), ("a.mp4", "aac")])
def test_sound_that_starts_after_the_picture_starts_late(tmp_path, name, codec):
    samples = np.zeros(2 * HZ, np.float32)
    samples[HZ // 2 :] = chirp(3 * HZ // 2)
    audio = probe(muxed(tmp_path / name, codec, {HZ: samples}, picture=True))
    onset = np.argmax(np.abs(audio.read(0, audio.n_samples)) > 0.1)
    assert (onset / HZ, audio.seconds) == pytest.approx((1.5, 3), abs=0.002)


def gaps_among(times, **options):
    packets = (Packet(np.zeros((20, 1)), each) for each in times)
    found = with_gaps(packets, 1_000, tick_seconds=0.001, **options)
    return {number: gap for number, (gap, _) in enumerate(found) if gap}


def test_only_a_lasting_jump_is_a_gap():
    times, late = np.arange(500) * 0.02, np.arange(500) >= 200
    assert gaps_among(times + 0.02 * late) == {200: 20}
    assert gaps_among(times + np.random.default_rng(0).uniform(0, 0.04, 500)) == {}
    assert gaps_among(times + 900 * (np.arange(500) == 200)) == {}
    assert gaps_among(times * 1.005) == {}
    assert gaps_among(times + 60 * late, longest_gap_seconds=10) == {}
    assert gaps_among(times - 4 * late + (np.arange(500) >= 400)) == {400: 1_000}


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [
        ("a.m4a", "aac", 44_100),
        ("a.mov", "aac", 16_000),
        ("a.mp4", "libopus", HZ),
        ("a.mka", "libmp3lame", HZ),
        ("a.webm", "libopus", HZ),
        ("a.mp3", "libmp3lame", 44_100),
    ],
)
@pytest.mark.parametrize("extra", [0, 123])
def test_no_padding_is_kept(tmp_path, name, codec, rate, extra):
    samples = chirp(3 * rate + extra, rate)
    audio = probe(muxed(tmp_path / name, codec, {0: samples}, rate=rate))
    assert audio.n_samples == len(samples)
    assert snr_db(samples, audio.read(0, len(samples))[:, 0]) > 15


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libmp3lame"), ("a.mka", "aac")])
@pytest.mark.parametrize("extra", [0, 123])
def test_a_length_in_milliseconds_is_followed(tmp_path, name, codec, extra):
    audio = probe(muxed(tmp_path / name, codec, {0: chirp(3 * HZ + extra)}))
    assert audio.n_samples == pytest.approx(3 * HZ + extra, abs=HZ / 1_000)


@pytest.mark.parametrize("subtype", ["MS_ADPCM", "GSM610"])
def test_the_last_block_of_a_compressed_wav_is_not_kept_whole(tmp_path, subtype):
    assert probe(write(tmp_path / "a.wav", chirp(8_123), 8_000, subtype)).n_samples == 8_123


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *((x, "pcm_s16be") for x in ("a.caf", "a.aiff", "a.au")),
        *(("a.wav", x) for x in ("pcm_s24le", "adpcm_ms")),
        *(("a.m4a", x) for x in ("aac", "alac")),
        *((x, "libopus") for x in ("a.opus", "a.webm")),
        ("a.flac", "flac"),
        ("a.mp3", "libmp3lame"),
        ("a.wv", "wavpack"),
        ("a.tta", "tta"),
    ],
)
def test_tags_are_copied(tmp_path, name, codec):
    given = muxed(tmp_path / name, codec, {0: chirp(HZ // 4)}, tags=TAGS)
    expected = {name: x for name, x in played(given)[0].items() if name in TAGS}
    assert expected["title"] == TAGS["title"]
    assert played(copy_of(probe(given)))[0].items() >= expected.items()


@pytest.mark.parametrize(
    ("name", "codec"), [("a.flac", "flac"), ("a.mp3", "libmp3lame"), ("a.m4a", "alac")]
)
def test_a_cover_is_copied(tmp_path, name, codec):
    def cover(path):
        with av.open(str(path)) as file:
            return bytes(next(file.demux(video=0)))

    given = muxed(tmp_path / name, codec, {0: chirp(HZ // 4)}, cover=True)
    assert cover(copy_of(probe(given))) == cover(given)


def test_a_sphere_file_keeps_its_fields(tmp_path):
    content = write(tmp_path / "a.nist", chirp(RATE)).read_bytes()
    header = content[:1_024].replace(b"end_head", b"speaker_id -s4 ab12\nend_head")[:1_024]
    (tmp_path / "a.nist").write_bytes(header + content[1_024:])
    assert played(copy_of(probe(tmp_path / "a.nist")))[0]["speaker_id"] == "ab12"


@pytest.mark.parametrize("format", ["WAV", "RF64"])
def test_a_broadcast_wav_keeps_its_start_time_and_a_segment_gets_its_own(tmp_path, format):
    soundfile.write(path := tmp_path / "a.wav", chirp(RATE), RATE, format=format)
    bext = b"Take 1".ljust(338, b"\0") + struct.pack("<Q", 5 * 2**32) + bytes(256)
    notes = b"iXML" + struct.pack("<I", 200_000) + b"x" * 200_000
    path.write_bytes(path.read_bytes() + b"bext" + struct.pack("<I", len(bext)) + bext + notes)
    copy = copy_of(audio := probe(path))
    assert notes in copy.read_bytes() and soundfile.info(copy).format == format
    assert played(copy)[0].items() >= {("time_reference", str(5 * 2**32)), ("comment", "Take 1")}
    segment = copy_of(audio.excerpt(Span(0.5, 0.25)))
    assert played(segment)[0]["time_reference"] == str(5 * 2**32 + RATE // 2)


def test_an_output_follows_its_inputs_tags(tmp_path, on):
    for licence, done in (("CC0", 1), ("CC0", 0), ("CC-BY", 1)):
        muxed(tmp_path / "a.flac", "flac", {0: chirp(HZ // 4)}, tags={"LICENSE": licence})
        outcome = dsense.enhance(tmp_path / "a.flac", tmp_path / "out", enhancer="logmmse", **on)
        assert outcome.done == done
        with soundfile.SoundFile(tmp_path / "out/a.flac") as output:
            assert output.license == licence


@pytest.mark.parametrize(("name", "codec"), [("a.wav", "pcm_s24le"), ("a.flac", "flac")])
def test_the_encoders_name_alone_leaves_a_released_output_current(tmp_path, name, codec):
    audio = probe(muxed(tmp_path / name, codec, {0: chirp(999)}))
    assert audio.format_key == vars(audio.encoding)


@pytest.mark.parametrize(("name", "codec"), [("a.mp3", "libmp3lame"), ("a.aac", "aac")])
def test_a_late_segment_reads_little_of_a_long_file(tmp_path, monkeypatch, name, codec):
    class Counting:
        def __init__(self):
            self._file, self.seek, self.tell = (file := path.open("rb")), file.seek, file.tell

        def read(self, count):
            sizes.append(len(content := self._file.read(count)))
            return content

    path, sizes, plain_open = tmp_path / name, [], av.open
    audio = probe(encoded(path, np.resize(sentence(0), 240 * 8_000), 8_000, codec))
    expected = audio.read(0, audio.n_samples)[230 * 8_000 :][:8_000]
    monkeypatch.setattr(av, "open", lambda _, *x, **y: plain_open(Counting(), *x, **y))
    pieces = ffmpeg.decode_from(path, audio.encoding, audio.index, 230 * 8_000)
    assert next(pieces)[0] > 220 * 8_000 and sum(sizes) < path.stat().st_size / 2
    assert snr_db(expected, audio.read(230 * 8_000, 231 * 8_000)) > 25
