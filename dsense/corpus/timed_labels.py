"""Cutting the label files RTTM, CTM and UEM down to one segment of their recording."""

from pathlib import Path
from typing import NamedTuple

from dsense.errors import DsenseError


class _Columns(NamedTuple):
    """Where a line has its recording's name and its start. Its duration or its end comes next."""

    name: int
    start: int
    has_end: bool = False


LAYOUTS = {".rttm": _Columns(1, 3), ".ctm": _Columns(0, 2), ".uem": _Columns(0, 2, has_end=True)}


def excerpt(path: Path, text: str, names: tuple[str, str], start: float, seconds: float) -> str:
    """The lines of `text` that fall in a segment, with times in seconds from the segment's start.

    `names` has the recording's old name and its new one. If the file describes several
    recordings, only the lines with the old name are kept.
    """
    at, kept = LAYOUTS[path.suffix.lower()], []
    lines = [words for x in text.split("\n") if (words := x.split()) and words[0][0] not in ";#"]
    for words in [x for x in lines if x[at.name : at.name + 1] == [names[0]]] or lines:
        if words[0] != "SPKR-INFO":  # the one kind of line with no times
            try:
                begin, second = map(float, words[at.start : at.start + 2])
            except ValueError:
                raise DsenseError(f"{path}: a line has no times in seconds. Correct it.") from None
            end = second if at.has_end else begin + second
            is_instant = begin == end
            begin, end = round(max(begin - start, 0), 6), round(min(end - start, seconds), 6)
            if end < begin or (end == begin and not is_instant):
                continue
            times = begin, end if at.has_end else end - begin
            words[at.start : at.start + 2] = (f"{time:.6f}" for time in times)
        words[at.name : at.name + 1] = ["_".join(names[1].split())]
        kept.append(" ".join(words) + "\n")
    return "".join(kept)
