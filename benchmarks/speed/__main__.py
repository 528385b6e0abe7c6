"""dsense's speed against its peers: same run, same audio, one thread each, in turns.

    python benchmarks/speed FOLDER [--only GROUP ...]

FOLDER holds noisy/ and clean/, with mono FLAC files of the same names. The exit status is 1 if a
target is missed, or if the two sides' outputs disagree.
"""

import argparse
import importlib
import sys
from pathlib import Path

from race import Result
from threadpoolctl import threadpool_limits

from dsense.cluster.worker_setup import keep_freed_memory

# Modules beside this one, each with `races(folder: Path) -> Iterator[Result]`.
GROUPS = ("commands", "enhancing", "classical", "scoring", "training", "reconstructing")

_ROW = "{:<32} {:<28} {:>9} {:>9} {:>8} {:>7} {:>13}  {:<7} {}"
_HEADINGS = ("Work", "Peer", "Ours, s", "Peer's, s", "Ratio", "Target", "Start-ups, s", "", "")


def row(result: Result) -> str:
    return _ROW.format(
        result.work,
        result.peer,
        f"{result.ours_seconds:.3f}",
        f"{result.peer_seconds:.3f}",
        f"{result.ratio:.2f}x",
        f"{result.target:g}x",
        "{:.2f} / {:.2f}".format(*result.start_up_seconds),
        "met" if result.is_met else "MISSED" if result.is_same else "DIFFERS",
        result.remark,
    ).rstrip()


def main() -> int:
    parser = argparse.ArgumentParser(
        "python benchmarks/speed",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS, help="groups of rows")
    arguments = parser.parse_args()
    if not all(any(arguments.folder.glob(f"{side}/*.flac")) for side in ("noisy", "clean")):
        parser.error(f"{arguments.folder} must hold noisy/ and clean/, with FLAC files in each")

    # As on a worker, and for both sides. Otherwise page faults depend on what ran before.
    keep_freed_memory(1 << 30)
    print(_ROW.format(*_HEADINGS).rstrip())
    all_met = True
    for name in arguments.only:
        group = importlib.import_module(name)  # first: only loaded libraries can be limited
        with threadpool_limits(1):
            for result in group.races(arguments.folder):
                print(row(result), flush=True)
                all_met &= result.is_met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
