"""How samples are kept in a file, and how its enhanced copy is."""

from dataclasses import dataclass, replace

import soundfile

LOSSLESS_SUFFIXES = {
    *(".wav", ".wave", ".bwf", ".w64", ".rf64", ".aif", ".aifc", ".aiff", ".au", ".snd", ".caf"),
    *(".flac", ".sph", ".nist", ".wv", ".tta"),
    *(".8svx", ".avr", ".ircam", ".paf", ".pvf", ".sds", ".sf", ".svx", ".voc", ".wve"),
}
AUDIO_SUFFIXES = LOSSLESS_SUFFIXES | {
    *(".mp2", ".mp3", ".oga", ".ogg", ".opus", ".gsm"),
    *(".aac", ".ac3", ".amr", ".ape", ".eac3", ".m4a", ".m4b", ".mka", ".shn", ".spx", ".wma"),
    *(".3g2", ".3gp", ".asf", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg"),
    *(".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"),
}
FLOAT_SUBTYPES = ("FLOAT", "DOUBLE")
FFMPEG_FORMATS = {"M4A": ("ipod", "alac"), "WV": ("wv", "wavpack"), "TTA": ("tta", "tta")}
"""The lossless formats that only FFmpeg writes, with its names for their container and codec."""

_EXACT_SUBTYPES = ("PCM", "ALAC", "ULAW", "ALAW", *FLOAT_SUBTYPES)
_MOST_FLAC_CHANNELS = 8
_MOST_WAV_BYTES = 2**32 - 2**16


@dataclass(frozen=True)
class Encoding:
    """In libsndfile's terms. What it has no term for is "OTHER"."""

    rate_hz: int
    channels: int
    format: str
    subtype: str
    endian: str = "FILE"

    @property
    def bits(self) -> int | None:
        """Of an integer sample on an even scale."""
        digits = self.subtype.rpartition("_")[2].lstrip("SU")
        return int(digits) if self.subtype.startswith(("PCM", "ALAC")) else None

    def of_copy(self, n_samples: int) -> tuple["Encoding", str | None]:
        """For a lossless copy, with the suffix that it needs if that is not the original's."""
        is_exact = self.subtype.startswith(_EXACT_SUBTYPES)
        if is_exact and self.format != "OTHER":
            own, suffix = self, None
        else:
            subtype = self.subtype if is_exact else "PCM_16"
            fits = self.channels <= _MOST_FLAC_CHANNELS and subtype not in FLOAT_SUBTYPES
            own = Encoding(self.rate_hz, self.channels, "FLAC" if fits else "WAV", subtype)
            suffix = f".{own.format.lower()}"
        if own.format in FFMPEG_FORMATS:
            return own, suffix
        width = own.bits // 8 if own.bits else {"FLOAT": 4, "DOUBLE": 8}.get(own.subtype, 1)
        if own.format in ("WAV", "WAVEX") and n_samples * own.channels * width > _MOST_WAV_BYTES:
            own = replace(own, format="RF64")
        # libsndfile reads some byte orders that it cannot write.
        is_writable = own.endian == "FILE" or soundfile.check_format(
            own.format, own.subtype, own.endian
        )
        return own if is_writable else replace(own, endian="FILE"), suffix
