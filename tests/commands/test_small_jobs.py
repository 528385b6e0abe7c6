"""Which jobs of `mix` and `score` start a cluster."""

import pytest
from helpers import sentence, with_noise, write

import dsense
from dsense.cluster.cluster import Cluster


class ClusterStartedError(BaseException):
    pass


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch):
    def client(_):
        raise ClusterStartedError

    monkeypatch.setattr("dsense.cluster.cluster.current_client", lambda: None)
    monkeypatch.setattr(Cluster, "client", property(client))


@pytest.fixture
def files(tmp_path):
    speech = sentence(0)
    return write(tmp_path / "a.wav", with_noise(speech, 5)), write(tmp_path / "b.wav", speech)


def test_a_few_pairs_are_mixed_here_and_many_are_not(tmp_path, files):
    assert dsense.mix(*files, tmp_path / "few", count=3, progress=False).done == 3
    with pytest.raises(ClusterStartedError):
        dsense.mix(*files, tmp_path / "many", count=1_000, progress=False)


def test_a_few_files_are_scored_here_unless_a_metric_could_crash(files):
    noisy, clean = files
    systems = dsense.score(noisy, reference=clean, progress=False).systems
    assert systems["a.wav"]["si_sdr"] == pytest.approx(5, abs=0.2)
    pytest.importorskip("pesq")
    with pytest.raises(ClusterStartedError):
        dsense.score(noisy, reference=clean, metrics="pesq", progress=False)
