import numpy as np
import pytest

from dsense.errors import AudioError, attempt
from dsense.tasks.workers import Workers


class Simulated(Workers):
    """Each task goes to the thread that is free first, and takes the sum of its items."""

    n_threads = load = None

    def __init__(self, n_threads):
        super().__init__(progress=False)
        self.n_threads, self.ends = n_threads, np.zeros(n_threads)

    def run(self, title, function, tasks, shared):
        for task in tasks:
            self.ends[self.ends.argmin()] += sum(task)
            yield task, function(task), 0.0


@pytest.mark.parametrize(("n_items", "n_threads"), [(16, 2), (540, 2), (540, 16), (5_000, 1)])
def test_threads_finish_together_with_few_tasks(n_items, n_threads):
    lengths = np.random.default_rng(0).uniform(2, 10, n_items).tolist()
    workers = Simulated(n_threads)
    batches = list(workers.map_batches("", float, iter(lengths), count=n_items, seconds=float))
    assert [item for batch in batches for item, _ in batch] == lengths
    assert np.ptp(workers.ends) < 30
    assert len(batches) <= sum(lengths) / 200 + 6 * n_threads


def test_an_unexpected_error_logs_its_traceback_and_a_bad_file_does_not(caplog):
    def own_metric(error):
        raise error

    assert isinstance(attempt(own_metric, AudioError("a.wav: empty.")), AudioError)
    assert not caplog.text
    assert isinstance(attempt(own_metric, KeyError("gain")), KeyError)
    assert "in own_metric" in caplog.text and "KeyError: 'gain'" in caplog.text
