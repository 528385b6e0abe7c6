"""Shards as other tools write them, for the tests."""

import io
import json
import sys
import tarfile
import types

import numpy as np
import pytest
import soundfile
from helpers import RATE, sentence, with_noise


def clean(number):
    return sentence(number)[: 16_000 + 377 * number] / 2


def noisy(number):
    return with_noise(clean(number), 5, number)


def encoded_as(format, samples, rate=RATE):
    soundfile.write(file := io.BytesIO(), samples, rate, format=format.upper())
    return file.getvalue()


def decoded(content):
    return soundfile.read(io.BytesIO(content), dtype="float32")[0]


def write_tar(path, files):
    """`files` has names and contents. A dict is written as JSON, and a TarInfo as it is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.name.endswith("gz") else "w") as tar:
        for name, content in files.items() if isinstance(files, dict) else files:
            if isinstance(content, tarfile.TarInfo):
                tar.addfile(content)
                continue
            content = json.dumps(content).encode() if isinstance(content, dict) else content
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(content), 1.5
            tar.addfile(member, io.BytesIO(content))
    return path


def tar_files(numbers, format="wav"):
    files = {}
    for n in numbers:
        files[f"u{n}.{format}"] = encoded_as(format, noisy(n))
        files[f"u{n}.json"] = {
            "speaker": f"s{n % 2}",
            "snr_db": n,
            "duration": len(clean(n)) / RATE,
        }
        files[f"u{n}.txt"] = f"sentence {n}\n".encode()
    return files


def write_parquet(path, numbers, row_group_size=2, **more):
    """The columns of `tar_files`, with the metadata that `datasets` writes."""
    import pyarrow as pa
    from pyarrow import parquet

    columns = {
        "audio": [{"bytes": encoded_as("wav", noisy(n)), "path": f"u{n}.wav"} for n in numbers],
        "speaker": [f"s{n % 2}" for n in numbers],
        "snr_db": pa.array(numbers, pa.int16()),
        "duration": [len(clean(n)) / RATE for n in numbers],
        "text": [f"sentence {n}" for n in numbers],
    }
    features = {"audio": {"sampling_rate": RATE, "_type": "Audio"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(columns | more, metadata=metadata)
    parquet.write_table(table, path, row_group_size=row_group_size)
    return path


def write_shar(folder, numbers, shard_size=2):
    """By lhotse itself, with a clean side, an array and a field of its own for the SNR."""
    import lhotse

    cuts = []
    for n in numbers:
        sides = (encoded_as("wav", x) for x in (noisy(n), clean(n)))
        recording, reference = (lhotse.Recording.from_bytes(x, f"u{n}") for x in sides)
        cut = recording.to_cut().with_id(f"u{n}")
        labels = {"text": f"sentence {n}", "speaker": f"s{n % 2}"}
        cut.supervisions = [lhotse.SupervisionSegment(f"t{n}", f"u{n}", 0, cut.duration, **labels)]
        cut.custom = {"clean": reference, "snr_db": n}
        cuts.append(cut.attach_tensor("voice", np.full(3, n, np.float32)))
    folder.mkdir(parents=True, exist_ok=True)
    fields = {"recording": "wav", "clean": "flac", "voice": "numpy", "snr_db": "jsonl"}
    lhotse.CutSet.from_cuts(cuts).to_shar(folder, fields, shard_size)
    return folder


def read_tar(path):
    with tarfile.open(path) as tar:
        return {each.name: tar.extractfile(each).read() for each in tar}


def long_talk(seconds=33):
    """Sentences with pauses between them, and a little noise."""
    pause, pieces = np.zeros(RATE, np.float32), []
    while sum(map(len, pieces)) < seconds * RATE:
        pieces += [sentence(len(pieces)) / 2, pause]
    return with_noise(np.concatenate(pieces), 25)


def load_dataset(folder):
    """By `datasets`, offline. It imports a codec for audio, but needs none for a path."""
    datasets = pytest.importorskip("datasets")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
        patch.setitem(sys.modules, "torchcodec.encoders", types.SimpleNamespace(AudioEncoder=None))
        found = datasets.load_dataset(str(folder), split="train", cache_dir=f"{folder}-cache")
    assert isinstance(found.features["audio"], datasets.Audio)
    return found
