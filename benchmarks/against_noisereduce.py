"""`enhance` with `fast` against noisereduce: files in to files out, on one core, in turns.

    python benchmarks/against_noisereduce.py FOLDER

Start-up is left out on both sides. The exit status is 1 if dsense is the slower.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import noisereduce
import soundfile
from threadpoolctl import threadpool_limits

import dsense
from dsense.batch.cluster import Cluster

TURNS = 3


def main(folder: Path) -> int:
    paths, ours, theirs = sorted(folder.glob("*.flac")), [], []
    with (
        tempfile.TemporaryDirectory() as scratch,
        Cluster(workers=1) as cluster,
        threadpool_limits(1),
    ):
        for turn, source in enumerate([paths[0], *[folder] * TURNS]):  # the first warms up
            out, started = Path(scratch, str(turn)), time.perf_counter()
            assert not dsense.enhance(source, out, client=cluster.client, progress=False).failures
            ours.append(time.perf_counter() - started)
            started = time.perf_counter()
            for path in paths if turn else paths[:1]:
                samples, rate_hz = soundfile.read(path, dtype="float32")
                cleaned = noisereduce.reduce_noise(samples, rate_hz)
                soundfile.write(out / f"peer-{path.name}", cleaned, rate_hz)
            theirs.append(time.perf_counter() - started)
    audio = sum(soundfile.info(path).duration for path in paths)
    mine, peer = (audio / statistics.median(each[1:]) for each in (ours, theirs))
    print(f"fast {mine:.0f}x real time, noisereduce {peer:.0f}x; {mine / peer:.2f}x (target 1x)")
    return int(mine < peer)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
