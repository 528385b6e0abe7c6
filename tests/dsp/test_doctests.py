import doctest

import pytest

from dsense.dsp import masks, resampling, stft
from dsense.enhancers import base


@pytest.mark.parametrize("module", [masks, resampling, stft, base], ids=lambda x: x.__name__)
def test_the_examples_in_docstrings_run(module):
    results = doctest.testmod(module)
    assert results.attempted and not results.failed
