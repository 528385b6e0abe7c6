"""As nights.py, for `extract`.

    python benchmarks/extract_nights.py WORK flat|nested|csv real|stand-in SIZE...

With `stand-in`, the first run has no workers: it takes one clip's measures for all, and each whole
shard is a hard link to the first. The command's own part of the work is the same, the store is a
true one, and the later runs are always real.
"""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from nights import N_NEW, PER_CLIP, clip, grow, measure


def stand_in(source: str, store: str, pipeline: str) -> None:
    import dsense
    from dsense.audio.files import probe
    from dsense.commands.starting import collect_less_often
    from dsense.fs.paths import stamp
    from dsense.jobs import session, shard_work

    audio, extract, first = probe(clip(Path(store).parent, "any")), shard_work._extract, []

    def linked(task, model, reader, layers, *rest):
        [layer], size = layers, reader.rows_per_shard
        path = reader.path / reader.shard_name(task.number, layer)
        if not task.number % PER_CLIP or len(task.blocks) < size:
            result = extract(task, model, reader, layers, *rest)
            first[:] = path, result.entries[task.blocks[0].index, layer]
            return result
        path.parent.mkdir(parents=True)
        os.link(first[0], path)
        entries = {(each.index, layer): first[1] for each in task.blocks}
        return shard_work._ShardResult(entries, [stamp(path)], set(task.audio))

    collect_less_often()
    with (
        patch.object(session, "probe", lambda x: replace(audio, path=x, stamp=stamp(x))),
        patch.object(shard_work, "_extract", linked),
        patch.object(session.Session, "in_process", property(bool, lambda *_: None), create=True),
    ):
        print(dsense.extract(source, store, pipeline=pipeline).message)


def main(root: str, form: str, first: str, *sizes: str) -> None:
    for size in map(int, sizes):
        (work := Path(root, f"{form}-{size}").absolute()).mkdir(parents=True)
        (pipeline := work / "mmse.toml").write_text("[enhancers.mmse]\n")
        source, store = grow(work, form, range(size)), work / "store"
        command = ["-m", "dsense", "extract", source, store, "--pipeline", pipeline, "--workers=2"]
        standing_in = [__file__, source, store, pipeline]
        measure("first run", size, *(command if first == "real" else standing_in))
        measure("nothing new", size, *command)
        grow(work, form, range(size, size + N_NEW))
        measure(f"{N_NEW:,} new", size, *command)
        shutil.rmtree(work)


if __name__ == "__main__":
    (stand_in if len(sys.argv) == 4 else main)(*sys.argv[1:])
