"""The encoding of an audio file, and the encoding that its enhanced copy gets."""

from dataclasses import dataclass, replace

import soundfile

from dsense.errors import AudioError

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

OUTPUT_FORMATS = ("flac", "wav", "opus")
OPUS_RATES_HZ = (8_000, 12_000, 16_000, 24_000, 48_000)

_EXACT_SUBTYPES = ("PCM", "ALAC", "ULAW", "ALAW", *FLOAT_SUBTYPES)
_MOST_FLAC_CHANNELS = 8
_MOST_WAV_BYTES = 2**32 - 2**16


@dataclass(frozen=True)
class Encoding:
    """`format`, `subtype` and `endian` are libsndfile's names, or "OTHER" if it has none."""

    rate_hz: int
    channels: int
    format: str
    subtype: str
    endian: str = "FILE"

    @property
    def bits(self) -> int | None:
        """The bit depth of linear integer samples, or None for any other kind."""
        digits = self.subtype.rpartition("_")[2].lstrip("SU")
        return int(digits) if self.subtype.startswith(("PCM", "ALAC")) else None

    @property
    def is_exact(self) -> bool:
        """Whether the samples can be written again as they are, with no further loss."""
        return self.subtype.startswith(_EXACT_SUBTYPES)

    @property
    def ffmpeg_names(self) -> tuple[str, str] | None:
        """Its container and codec, if FFmpeg writes it. libsndfile is far slower at Opus."""
        return ("ogg", "libopus") if self.subtype == "OPUS" else FFMPEG_FORMATS.get(self.format)

    @property
    def suffix(self) -> str:
        """The usual one for a file in this encoding."""
        own = f".{self.subtype if self.subtype == 'OPUS' else self.format}".lower()
        return own if own in AUDIO_SUFFIXES else ".wav"

    def in_format(self, name: str, n_samples: int) -> "Encoding":
        """The nearest encoding in one of the `OUTPUT_FORMATS`.

        >>> studio = Encoding(44_100, 2, "AIFF", "FLOAT")
        >>> studio.in_format("flac", 1).subtype, studio.in_format("opus", 1).rate_hz
        ('PCM_24', 48000)
        """
        most = {"flac": _MOST_FLAC_CHANNELS, "opus": 2}.get(name, self.channels)
        if self.channels > most:
            raise AudioError(f"has {self.channels} channels, and {name} takes {most}. Use wav.")
        if name == "opus":
            rate_hz = next((x for x in OPUS_RATES_HZ if x >= self.rate_hz), OPUS_RATES_HZ[-1])
            return Encoding(rate_hz, self.channels, "OGG", "OPUS")
        is_deep = (self.bits or 0) > 16 or self.subtype in FLOAT_SUBTYPES
        subtype = "PCM_24" if is_deep else "PCM_16"
        if name == "wav" and self.subtype in ("PCM_32", *FLOAT_SUBTYPES):
            subtype = self.subtype
        format = "WAVEX" if (name, self.format) == ("wav", "WAVEX") else name.upper()
        return Encoding(self.rate_hz, self.channels, format, subtype).for_copy(n_samples)[0]

    def for_copy(self, n_samples: int) -> tuple["Encoding", str | None]:
        """The encoding of a lossless copy, and its new suffix. None means that the suffix stays.

        >>> copy, suffix = Encoding(44_100, 2, "MP3", "MPEG_LAYER_III").for_copy(n_samples=1_000)
        >>> copy.format, copy.subtype, suffix
        ('FLAC', 'PCM_16', '.flac')
        """
        if self.is_exact and self.format != "OTHER":
            own, suffix = self, None
        else:
            subtype = self.subtype if self.is_exact else "PCM_16"
            fits = self.channels <= _MOST_FLAC_CHANNELS and subtype not in FLOAT_SUBTYPES
            own = Encoding(self.rate_hz, self.channels, "FLAC" if fits else "WAV", subtype)
            suffix = f".{own.format.lower()}"
        if own.format in FFMPEG_FORMATS:
            return own, suffix
        width = own.bits // 8 if own.bits else {"FLOAT": 4, "DOUBLE": 8}.get(own.subtype, 1)
        if own.format in ("WAV", "WAVEX") and n_samples * own.channels * width > _MOST_WAV_BYTES:
            own = replace(own, format="RF64")
        # libsndfile reads some byte orders that it cannot write.
        if own.endian != "FILE" and not soundfile.check_format(own.format, own.subtype, own.endian):
            own = replace(own, endian="FILE")
        return own, suffix
