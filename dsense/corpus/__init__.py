"""Corpus formats: listing the recordings of an INPUT, and writing the manifest of the outputs."""

from dsense.corpus import (
    common_voice,
    kaldi,
    labelled_folder,
    lhotse,
    nemo,
    pair_folders,
    plain_audio,
    sharded,
    spreadsheet,
)
from dsense.corpus.base import CorpusFormat
from dsense.plugins import Registry

# The first format that recognises an INPUT reads it. Add a binary format above the text formats.
CORPUS_FORMATS: Registry[CorpusFormat] = Registry(
    "dsense.corpus_formats",
    CorpusFormat,
    {
        "pairs": pair_folders.PairFolders,
        "kaldi": kaldi.Kaldi,
        "common_voice_folder": common_voice.CommonVoiceFolder,
        "shards": sharded.Sharded,
        "labelled_folder": labelled_folder.LabelledFolder,
        "audio": plain_audio.PlainAudio,
        "nemo": nemo.Nemo,
        "lhotse": lhotse.Lhotse,
        "common_voice": common_voice.CommonVoice,
        "csv": spreadsheet.Spreadsheet,
    },
)
