"""The names and labels of the parts that `--split` cuts from a recording."""

import re
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

from dsense.corpus.shards.base import KEY_LABELS, Record

SOURCE_COLUMNS = {"source_id": str, "source_file": str, "source_start": float, "source_end": float}
DURATION_COLUMNS = ("seconds", "duration", "duration_seconds", "duration_s")

_NUMBERED = re.compile(r"-part\d{4,}$")
_WHAT_IS_SAID = re.compile(
    r"\w*transcri\w*|texts?|txt|sentences?|words?|phon(e|eme)s|tokens?|translations?|lyrics"
    r"|captions?|subtitles?|segments|supervisions|alignments?|srt|vtt|ctm|stm|lab|trn|textgrid"
    r"|normali[sz]ed|verbatim"
)
_WHEN = re.compile(r"start|begin|end|stop|offset|timestamps?|vad|rttm|diari[sz]ation")
_HOW_LONG = re.compile(r"durations?|dur|seconds|length|len|samples|frames")
_OF_AUDIO = re.compile(r"^(audio|clip|wav)_")
_LONGEST_LABEL, _MOST_WORDS = 100, 12  # a speaker's or a title's, as against half a minute's speech


def part_id(id: str, number: int) -> str:
    return f"{id}-part{number:04}"


def whole_id(id: str) -> str:
    return _NUMBERED.sub("", id)


def describes_whole(name: str) -> bool:
    """Whether a field is named like a transcript, or like times within the recording.

    >>> [describes_whole(x) for x in ("normalizedText", "en.vtt", "sentence_id", "context")]
    [True, True, False, False]
    """
    words = _words(name)
    is_named_so = any(_WHAT_IS_SAID.fullmatch(x) or _WHEN.fullmatch(x) for x in words)
    return is_named_so and words[-1] != "id"


def labels_of_part(labels: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are true of a part, or that `with_length` will make true.

    Long text counts as a transcript, whatever its name.
    """
    return _still_true(labels, _lengths(1, 1))


def _still_true(labels: Mapping[str, Any], corrected: Container[str] = ()) -> dict[str, Any]:
    def is_wrong_length(name: str) -> bool:
        return any(map(_HOW_LONG.fullmatch, _words(name))) and _bare(name) not in corrected

    kept = {
        name: _still_true(value) if isinstance(value, dict) else value
        for name, value in labels.items()
        if not (describes_whole(name) or is_wrong_length(name) or _is_about_words(value))
    }
    return {name: value for name, value in kept.items() if value != {}}


def part_of(record: Record) -> Record:
    """A record without what is true only of all its audio. Other blobs cannot be read, and stay."""
    blobs = {
        name: blob
        for name, blob in record.blobs.items()
        if not (describes_whole(name) or name.endswith("json") or name in record.timed)
    }
    return replace(record, labels=labels_of_part(record.labels), blobs=blobs)


def with_id(record: Record, id: str) -> Record:
    """The labels that repeat its id change with it."""
    repeats = (name for name in KEY_LABELS if record.labels.get(name) == record.id)
    return replace(record, id=id, labels={**record.labels, **dict.fromkeys(repeats, id)})


def with_text_id(record: Record) -> Record:
    """A label `id` that is a number becomes text, as the ids of parts are."""
    if not isinstance(label := record.labels.get("id"), int):
        return record
    return replace(record, labels={**record.labels, "id": str(label)})


def numbered(record: Record, number: int) -> Record:
    """As the part of that `number`. No two parts share a label `id`, even if it is not the key."""
    label = record.labels.get("id")
    own = {"id": part_id(label, number)} if isinstance(label, str) else {}
    return with_id(replace(record, labels={**record.labels, **own}), part_id(record.id, number))


def with_source(
    labels: Mapping[str, Any], id: str, file: str, start_seconds: float, stop_seconds: float
) -> dict[str, Any]:
    """Add where a part came from. A label that already has one of these names is renamed."""
    kept = {f"original_{x}" if x in SOURCE_COLUMNS else x: value for x, value in labels.items()}
    values = id, file, round(start_seconds, 6), round(stop_seconds, 6)
    return kept | dict(zip(SOURCE_COLUMNS, values, strict=True))


def with_rate(labels: Mapping[str, Any], n_samples: int, rate_hz: int) -> dict[str, Any]:
    """Correct the labels that count the samples of audio that was resampled."""
    return _corrected(labels, _counts(n_samples, rate_hz))


def with_length(labels: Mapping[str, Any], n_samples: int, rate_hz: int) -> dict[str, Any]:
    """As `with_rate`, for audio that was cut too."""
    return _corrected(labels, _lengths(n_samples, rate_hz))


def _counts(n_samples: int, rate_hz: int) -> dict[str, float]:
    rates = dict.fromkeys(("sample_rate", "sampling_rate", "sr"), rate_hz)
    return {**rates, "num_samples": n_samples, "n_samples": n_samples}


def _lengths(n_samples: int, rate_hz: int) -> dict[str, float]:
    seconds = n_samples / rate_hz
    durations = dict.fromkeys(DURATION_COLUMNS, seconds) | {"duration_ms": round(1_000 * seconds)}
    return _counts(n_samples, rate_hz) | durations


def _corrected(labels: Mapping[str, Any], new: Mapping[str, float]) -> dict[str, Any]:
    return {name: new.get(_bare(name), value) for name, value in labels.items()}


def _words(name: str) -> list[str]:
    return [each.lower() for each in re.findall(r"TextGrid|[A-Z]?[a-z]+|[A-Z]+", name)]


def _bare(name: str) -> str:
    return _OF_AUDIO.sub("", name.lower())


def _is_about_words(value: object) -> bool:
    if isinstance(value, list):
        texts = [each for each in value if isinstance(each, str)]
        is_timed = any(isinstance(x, dict) and _still_true(x) != x for x in value)
        rows = (x for x in value if isinstance(x, list))  # of a word and its times, or of two times
        is_nested = any(len(x) == 2 or any(isinstance(y, str) for y in x) for x in rows)
        return is_timed or is_nested or _is_about_words(" ".join(texts))
    if not isinstance(value, str):
        return False
    is_unspaced_script = len(value) > _LONGEST_LABEL // 2 and not re.search(r"[A-Za-z0-9]", value)
    return is_unspaced_script or (len(value) > _LONGEST_LABEL and len(value.split()) > _MOST_WORDS)
