"""Drawing a sample of a corpus."""

from collections import Counter

import numpy as np
import pytest
from helpers import write

from dsense.corpus.inputs import read_corpus
from dsense.fs.record import OutputFolder
from dsense.jobs.sampling import draw_sample
from dsense.jobs.session import Session

RATE = 1_000


def hiss(seconds, channels=1):
    return np.random.default_rng(0).normal(0, 0.1, (seconds * RATE, channels))


@pytest.fixture
def draw(tmp_path):
    """Gives the sample, and the number of files that were opened."""

    def drawn(source, seconds, seed=0):
        home = OutputFolder(tmp_path / "model", "adapt")
        with Session(progress=False) as session, home.writing():
            session.in_process = True
            sample = draw_sample(session, read_corpus(source), "noisy", seconds, seed, home)
            return sample, len(session._found)

    return drawn


def test_rare_speakers_are_drawn_and_few_files_are_opened(tmp_path, draw):
    speakers = ["common"] * 190 + [f"rare{number}" for number in range(10)]
    for number in range(len(speakers)):
        write(tmp_path / f"{number}.wav", hiss(2), RATE)
    rows = [f"{number},{number}.wav,{name}" for number, name in enumerate(speakers)]
    (tmp_path / "all.csv").write_text("\n".join(["id,noisy,speaker", *rows]))
    sample, n_opened = draw(tmp_path / "all.csv", 40)
    assert {speakers[int(each.id)] for each in sample.excerpts} == set(speakers)
    assert sample.seconds == 40 and n_opened <= 21
    assert (
        draw(tmp_path / "all.csv", 40)[0].key
        == sample.key
        != draw(tmp_path / "all.csv", 40, 1)[0].key
    )


def test_long_recordings_give_equal_shares_from_all_over_and_from_each_channel(tmp_path, draw):
    for number in range(12):
        write(tmp_path / f"in/{number}.wav", hiss(400, 2), RATE)
    sample, n_opened = draw(tmp_path / "in", 128)
    assert n_opened == 8 and set(Counter(each.id for each in sample.excerpts).values()) == {2}
    assert {each.channel for each in sample.excerpts} == {0, 1}
    assert np.ptp([each.start for each in sample.excerpts]) > 200 * RATE
    assert len({each.group for each in sample.excerpts}) == 16  # so that some can be held out
