from dsense.errors import AudioError, attempt


def test_an_unexpected_error_logs_its_traceback_and_a_bad_file_does_not(caplog):
    def own_metric(error):
        raise error

    assert isinstance(attempt(own_metric, AudioError("a.wav: empty.")), AudioError)
    assert not caplog.text
    assert isinstance(attempt(own_metric, KeyError("gain")), KeyError)
    assert "in own_metric" in caplog.text and "KeyError: 'gain'" in caplog.text
