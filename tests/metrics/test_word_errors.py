"""Word error rate, by a command that knows a recording by its length, and by real models."""

import shlex
import sys

import numpy as np
import pytest
from helpers import DEMO_SPEECH, RATE, causes, read, rows_of, sentence, with_noise, write

import dsense
from dsense.metrics.base import MetricInput
from dsense.metrics.languages import language_of, nearest_language
from dsense.metrics.recognisers import HuggingFace, LoopGuard, Recogniser, _pipeline
from dsense.metrics.word_errors import WordErrors

PROGRAM = """
import sys, wave
with wave.open(sys.argv[1]) as file:
    tenths = file.getnframes() * 10 // file.getframerate()
if tenths == 13:
    sys.exit(3)
texts = {10: "Mr. Smith's 25 colours.", 11: "mister smith", 20: "a b c d e f g h"}
print(texts.get(tenths, "a x c d e f g h i"))
"""


class Says(Recogniser):
    text: str
    lengths: list[int] = []  # noqa: RUF012 (pydantic copies it)

    def identity(self):
        return {}

    def transcribe(self, samples, language):
        self.lengths.append(len(samples))
        return self.text


@pytest.fixture
def spoken(tmp_path, on):
    """Keyword arguments for `score`, on two recordings with no clean speech."""
    (tmp_path / "asr.py").write_text(PROGRAM)
    for folder, lengths in {"in": (10, 20), "out": (11, 21)}.items():
        for name, tenths in zip("ab", lengths, strict=True):
            write(tmp_path / folder / f"{name}.wav", sentence(0)[: tenths * 1_600])
    (tmp_path / "list.csv").write_text(
        "id,noisy,Transcript\na,in/a.wav,MISTER SMITH'S TWENTY FIVE COLORS\n"
        "b,in/b.wav,A B C D E F G H\n"
    )
    command = shlex.join(
        [sys.executable, str(tmp_path / "asr.py"), "{input}", "--key=s3cret-token"]
    )
    return {"input": tmp_path / "list.csv", "asr_command": command, "out": tmp_path / "s", **on}


def test_errors_are_summed_after_normalising_and_can_fail_the_run(tmp_path, spoken):
    outcome = dsense.score(tmp_path / "out", require="wer", **spoken)
    assert outcome.systems["noisy"]["wer"] == 0
    assert outcome.systems["out"]["wer"] == pytest.approx((3 + 2) / (5 + 8))
    assert list(causes(outcome)) == ["--require wer"]
    row = rows_of(tmp_path / "s")["out", "a"]
    assert (row["heard"], row["word_errors"], row["words"]) == ("mister smith", "3", "5")
    assert not any(b"s3cret" in x.read_bytes() for x in (tmp_path / "s").rglob("*") if x.is_file())

    assert dsense.score(tmp_path / "out", **spoken).reused == 2
    (tmp_path / "asr.py").write_text("print('a')")
    assert dsense.score(tmp_path / "out", **spoken).systems["noisy"]["wer"] == 12 / 13


def test_an_output_that_equals_its_input_is_heard_once(tmp_path, spoken):
    (tmp_path / "out/a.wav").write_bytes((tmp_path / "in/a.wav").read_bytes())
    calls = tmp_path / "calls"
    (tmp_path / "asr.py").write_text(f"open({str(calls)!r}, 'a').write('x')\n{PROGRAM}")
    dsense.score(tmp_path / "out", **spoken)
    errors = {key: row["word_errors"] for key, row in rows_of(tmp_path / "s").items()}
    assert [errors[x, id] for x in ("noisy", "out") for id in "ab"] == ["0", "0", "0", "2"]
    assert calls.read_text() == "xxx"


def test_a_transcript_with_no_words_is_no_failure(tmp_path, spoken):
    spoken["input"].write_text("id,noisy,text\na,in/a.wav,[noise]\nb,in/b.wav,A B\n")
    outcome = dsense.score(tmp_path / "out", **spoken)
    assert not outcome.failures and "has no words" in outcome.notes[0]
    assert "Only 1 of the 2 recordings" in outcome.verdict


def test_a_crash_is_missing_and_tried_again_and_silence_is_all_wrong(tmp_path, spoken):
    write(tmp_path / "out/a.wav", sentence(0)[: 13 * 1_600])
    write(tmp_path / "out/b.wav", np.zeros(20 * 1_600))
    for _ in range(2):
        outcome = dsense.score(tmp_path / "out", **spoken)
        assert "exited with status 3" in causes(outcome)["a"]
        assert [(x["files"], x["wer"]) for x in outcome.systems.values()] == [(1, 0), (1, 1)]
    assert rows_of(tmp_path / "s")["out", "a"]["wer"] == ""


@pytest.mark.parametrize(
    ("language", "said", "heard", "errors", "words"),
    [
        ("", "It\u2019s ten, Dr. Grey!", "it is 10 doctor gray", 0, 5),
        ("fr-CA", "Où est l'été ?", "ou est l été", 1, 4),
        ("hi", "किताब है।", "कताब है", 1, 2),
        ("zh", "今天天气好。", "今天天汽好", 1, 5),
        ("cmn", "今天天气好。", "今天 天汽好", 1, 5),
        ("zho", "今天(天气)好", "今天天汽好", 1, 5),
        ("nan-tw", "食飽未", "食飯未", 1, 3),
        ("hak", "食飽吂", "食飯吂", 1, 3),
        ("jpn", "コーヒーを\uff08少し\uff09", "コーヒーを少な", 1, 7),
        ("bo", "ཀ་ཁག།", "ཀ་ཁང", 1, 3),
        ("khm", "កខ\u200bគ", "កខង", 1, 3),
        ("tha", "กินข้าว", "กิน ข้าม", 1, 5),
        ("kor", "오늘 날씨 좋다", "오늘 날시 좋다", 1, 3),
        ("de", "Die (sehr) [große] Stra\xadße", "die sehr GROSSE strasse", 0, 4),
        ("tr", "İki ILIK", "iki \u0131l\u0131k", 0, 2),
        ("eng", "Ten [noise] colours", "10 colors", 0, 2),
    ],
)
def test_text_is_normalised_for_its_language(language, said, heard, errors, words):
    code = language_of(filter(None, [language]), [said], is_spoken=True)
    metric = WordErrors(recogniser=Says(text=heard), language=code)
    [values] = metric.measure(MetricInput([sentence(0)[None, None]], RATE, said))
    assert (values["word_errors"], values["words"]) == (errors, words)


@pytest.mark.parametrize(
    ("named", "said"),
    [
        ([], "यह किताब है"),
        ([], "saya pergi ke pasar untuk membeli buah " * 3),
        (["Chinese"], ""),
        (["en", "fr"], ""),
    ],
)
def test_a_language_in_doubt_is_asked_for(named, said):
    assert language_of(["zh-CN", "ZH_tw", "cmn_hans_cn"], [said], is_spoken=True) == "zh"
    with pytest.raises(dsense.DsenseError, match="--language"):
        language_of(named, [said], is_spoken=True)


def test_with_no_language_named_the_recogniser_is_told_english_and_never_guesses():
    sentences = (DEMO_SPEECH.parents[2] / "scripts/demo_sentences.txt").read_text().splitlines()
    assert language_of([], sentences, is_spoken=True) == "en"


@pytest.mark.slow
def test_each_of_whispers_languages_is_found_by_any_of_its_codes():
    whisper = pytest.importorskip("transformers.models.whisper.tokenization_whisper")
    others = {"jpn": "ja", "cmn": "zh", "nan": "zh", "nob": "no", "fil": "tl", "jav": "jw"}
    for name, own in ({code: code for code in whisper.LANGUAGES} | others).items():
        assert nearest_language(language_of([name], [], is_spoken=True), whisper.LANGUAGES) == own


def test_every_invented_word_counts():
    metric = WordErrors(recogniser=Says(text="thank you " * 50))
    [invented], [silent] = (
        metric.measure(MetricInput([x * sentence(0)[None, None]], RATE, "a b c")) for x in (1, 0)
    )
    assert (invented["wer"], silent["wer"]) == (100 / 3, 1)


class Tones(Recogniser):
    """Hears a word in each second that has one loud tone, and nothing if two tones overlap."""

    calls: list[int] = []  # noqa: RUF012 (pydantic copies it)

    def identity(self):
        return {}

    def transcribe(self, samples, language):
        self.calls.append(len(samples))
        sizes = np.abs(np.fft.rfft(samples.reshape(-1, RATE)))[:, 100:500:100] / RATE
        return " ".join("wxyz"[x.argmax()] for x in sizes if np.sum(x > 0.1) == 1)


def tones(words):
    """A second for each letter of `words`, where "." is a pause."""
    hz = np.repeat([100 * (".wxyz".index(each)) for each in words], RATE)
    return 0.4 * np.sin(2 * np.pi * hz * np.arange(len(hz)) / RATE).astype(np.float32)


@pytest.mark.parametrize(
    ("channels", "n_calls"),
    [
        ([tones("wxyz") / 100], 1),
        ([tones("wxyz"), tones("wxyz")], 1),
        ([tones("wxyz"), -tones("wxyz")], 1),
        ([*[tones("....")] * 5, tones("wxyz")], 1),
        ([tones("zzww"), tones("wxyz")], 3),
        ([tones("w.y."), tones(".x.z")], 3),
        ([tones("wx"), tones("yz") / 2], 3),
        ([tones("yz"), tones("wx")], 3),
    ],
)
def test_no_word_is_lost_to_the_level_or_to_another_channel(channels, n_calls):
    metric = WordErrors(recogniser=Tones())
    [values] = metric.measure(MetricInput([np.array(channels)[:, None]], RATE, "w x y z"))
    assert (values["heard"], len(metric.recogniser.calls)) == ("w x y z", n_calls)


def test_a_long_recording_is_heard_whole_and_cut_in_its_pauses():
    samples = np.random.default_rng(0).normal(0, 0.1, 70 * RATE).astype(np.float32)
    for second in (24, 51):
        samples[second * RATE :][: RATE // 4] = 0
    metric = WordErrors(recogniser=Says(text="one"))
    metric.measure(MetricInput(np.split(samples[None, None], [60 * RATE], axis=2), RATE, "one"))
    ends = np.cumsum(metric.recogniser.lengths) / RATE
    assert ends == pytest.approx([24.1, 51.1, 70], abs=0.1)


@pytest.mark.slow
def test_a_text_that_overflows_the_decoder_is_heard_whole(monkeypatch):
    pytest.importorskip("transformers", reason="needs the asr extra")
    sentences = (DEMO_SPEECH.parents[2] / "scripts/demo_sentences.txt").read_text().splitlines()
    speech = np.concatenate([read(DEMO_SPEECH / f"ljspeech/{x:02}.ogg") for x in (3, 6, 9, 12)])
    whisper = HuggingFace.found("openai/whisper-tiny")
    # English fills a decoder of this size as quickly as Bengali fills the real one.
    config = _pipeline(whisper.name, whisper.revision, "cpu").model.config
    monkeypatch.setattr(config, "max_target_positions", 32)
    audio = MetricInput([speech[None, None]], RATE, " ".join(sentences[3:13:3]))
    [values] = WordErrors(recogniser=whisper).measure(audio)
    assert values["words"] > 32 and values["wer"] < 0.2


@pytest.mark.slow
def test_whisper_hears_clean_speech_and_not_buried_speech(tmp_path, on):
    pytest.importorskip("transformers", reason="needs the asr extra")
    sentences = (DEMO_SPEECH.parents[2] / "scripts/demo_sentences.txt").read_text().splitlines()
    speech = read(DEMO_SPEECH / "ljspeech/03.ogg") / 8
    write(tmp_path / "clear/a.flac", speech)
    write(tmp_path / "a.flac", with_noise(speech, -20) / 4)
    (tmp_path / "list.tsv").write_text(f"id\tnoisy\ttext\na\ta.flac\t{sentences[3]}\n")
    options = {"reference": tmp_path / "list.tsv", "language": "en", **on}
    systems = dsense.score(tmp_path / "clear", asr="openai/whisper-tiny", **options).systems
    assert systems["clear"]["wer"] < 0.25 < 0.75 < systems["noisy"]["wer"]
    with pytest.raises(dsense.DsenseError, match="cannot recognise speech"):
        dsense.score(tmp_path / "clear", asr=tmp_path / "clear", **options)


@pytest.mark.parametrize(
    ("tokens", "seconds", "stops"),
    [
        ([9, *[1, 2, 3, 4, 5] * 12], 2, True),
        ([7] * 60, 2, True),
        ([9, *[1, 2, 3, 4, 5] * 12], 10, False),  # there was time to say it
        (list(range(300)), 2, False),  # a script that takes many tokens
        ([*range(100), *[1, 2] * 5], 2, False),
    ],
)
def test_decoding_stops_only_in_a_loop_that_is_too_long_for_the_audio(
    torch, tokens, seconds, stops
):
    assert LoopGuard(seconds)(torch.tensor([tokens]), None).tolist() == [stops]
