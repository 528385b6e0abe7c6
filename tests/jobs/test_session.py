import pytest

from dsense.jobs.session import Session


@pytest.mark.parametrize(
    ("n_items", "n_threads", "size"), [(200, 1, 16), (5_000, 2, 64), (5_000, 500, 16), (300, 0, 18)]
)
def test_tasks_grow_only_if_every_worker_still_gets_many(n_items, n_threads, size, monkeypatch):
    monkeypatch.setattr(Session, "n_threads", n_threads)
    with Session(progress=False) as session:
        session.in_process = True
        batches = list(session.map_batches("", abs, range(n_items)))
    assert (len(batches[0]), sum(map(len, batches))) == (size, n_items)
