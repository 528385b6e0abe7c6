import numpy as np
import pytest
from helpers import sentence, write

from dsense.audio.files import probe
from dsense.audio.fingerprints import Fingerprinter


def fingerprint(*pieces):
    fingerprinter = Fingerprinter(1)
    for piece in pieces:
        fingerprinter.add(piece[:, None])
    return fingerprinter.hexdigest()


@pytest.mark.slow
def test_60_000_recordings_of_one_length_and_one_envelope_all_differ():
    rng, envelope = np.random.default_rng(0), np.hanning(400) ** 4
    assert len({fingerprint(envelope * rng.standard_normal(400)) for _ in range(60_000)}) == 60_000


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_a_copy_at_another_gain_has_the_same_fingerprint(tmp_path, subtype):
    found = set()
    for number in range(8):
        samples = sentence(number)[:24_000]
        copies = [0.9 * samples, 0.37 * samples, -0.5 * samples, np.c_[samples, samples] * 0.7]
        own = {probe(write(tmp_path / "a.wav", x, subtype=subtype)).fingerprint for x in copies}
        assert len(own) == 1
        found |= own
    assert len(found) == 8


def test_the_size_of_the_pieces_does_not_matter():
    samples = sentence(0)
    assert fingerprint(samples) == fingerprint(*np.split(samples, [1, 1, 5_000, 20_001]))
