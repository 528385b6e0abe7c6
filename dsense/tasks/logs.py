"""The form of a line in a log, which is the same in the command and on the workers."""

import logging
from datetime import datetime


def timestamp() -> str:
    """The local time with its offset from UTC, so that the logs of different machines line up."""
    return datetime.now().astimezone().isoformat(timespec="seconds")


class _Stamped(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{timestamp()} {super().format(record)}"


def log_with_timestamps() -> None:
    """Log to standard error, unless the program has set up logging itself."""
    if not (logger := logging.getLogger("dsense")).hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(_Stamped())
        logger.addHandler(handler)
