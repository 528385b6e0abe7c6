"""Telling whether a file that lacks an audio suffix may hold audio all the same."""

import posixpath
import re
from contextlib import suppress
from pathlib import Path

from dsense.audio.encodings import AUDIO_SUFFIXES
from dsense.fs.paths import is_remote

LINK_SUFFIX = ".mp3"
"""Added to a clip's name to make the second name under which torchaudio looks for it."""

_DOCUMENTS = {
    *(".csv", ".tsv", ".json", ".jsonl", ".toml", ".yaml", ".xml", ".xlsx", ".txt", ".md", ".html"),
    *(".lab", ".textgrid", ".phn", ".wrd", ".trn", ".rttm", ".ctm", ".stm", ".srt", ".vtt", ".scp"),
    *(".pdf", ".png", ".jpg", ".svg", ".py", ".sh", ".log", ".npy", ".npz", ".pt"),
}
# Samples with no header, rare formats, and archives.
_MAY_HOLD_AUDIO = AUDIO_SUFFIXES | {
    *(".raw", ".pcm", ".alaw", ".ulaw", ".al", ".ul", ".sln", ".vox", ".g722", ".g729"),
    *(".3ga", ".awb", ".dss", ".ds2", ".dts", ".mpa", ".mpc", ".mxf", ".ra", ".vob", ".wv1"),
    *(".zip", ".tar", ".tgz", ".7z", ".rar", ".parquet"),
}
# The first bytes of WAV, AIFF, MP4, MP3 and AAC, Matroska, ASF and some other containers.
_SIGNATURE = re.compile(
    rb"(RIF[FX]|RF64)....(WAVE|AVI )|FORM....AIF|....ftyp(?!hei|avi|mif)"
    rb"|ID3|\xff[\xe2\xe3\xf1-\xf3\xf9-\xfb]|\x1aE\xdf\xa3|0&\xb2u"
    rb"|fLaC|OggS|NIST_1A|\.snd|caff|wvpk|#!AMR",
    re.DOTALL,
)


def is_document(name: str) -> bool:
    """Whether the suffix is one that transcripts, labels and other common non-audio files have."""
    return posixpath.splitext(name.removesuffix(".gz"))[1].lower() in _DOCUMENTS


def may_hold_audio(path: Path) -> bool:
    """Judged by its suffixes, as in a.wav.gz. A local file is also judged by its first bytes."""
    if is_document(path.name):
        return False
    if _MAY_HOLD_AUDIO.intersection(map(str.lower, path.suffixes[-2:])):
        return True
    with suppress(OSError):
        if not is_remote(path) and path.is_file():  # opening a named pipe would block
            with path.open("rb") as file:
                return bool(_SIGNATURE.match(file.read(16)))
    return False
