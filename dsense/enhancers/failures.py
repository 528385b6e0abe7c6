"""Telling the user why their own member failed, without repeating the secrets that it was given."""

import json
import logging
import re
from collections.abc import Iterable

_SHORTEST_SECRET = 8
_SECRET_NAME = re.compile("key|token|secret|pass|pwd|pin$|auth|credential", re.IGNORECASE)
_PASSWORD_IN_URL = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_logged: set[tuple[str, ...]] = set()


def without_secrets(message: str, arguments: Iterable[tuple[str, str]]) -> str:
    """Remove the values of (name, value) `arguments` from `message`, and also their long words.

    A short value is removed only if its name suggests a secret.

    >>> without_secrets("cpu: bad abcd1234, 42", [("x", "cpu"), ("y", "a abcd1234"), ("key", "42")])
    'cpu: bad ..., ...'
    """
    secrets = set()
    for name, value in arguments:
        if len(value) >= _SHORTEST_SECRET or _SECRET_NAME.search(name):
            secrets |= {value, repr(value)[1:-1], json.dumps(value)[1:-1]}
        secrets.update(re.findall(rf"[\w+-]{{{_SHORTEST_SECRET},}}", value))
        secrets.update(_PASSWORD_IN_URL.findall(value))
    for text in sorted(filter(None, secrets), key=len, reverse=True):
        pattern = re.escape(text)
        is_short = len(text) < _SHORTEST_SECRET
        message = re.sub(rf"(?<!\w){pattern}(?!\w)" if is_short else pattern, "...", message)
    return message


def log_failure(source: str, details: str) -> None:
    """Log a traceback or a program's output. By default the log is the standard error stream.

    The same fault may occur in every file, so each process logs a `source`'s call stack once.
    """
    stack = (source, *re.findall(r'^ +File ".*', details, re.MULTILINE))
    if details.strip() and stack not in _logged:
        _logged.add(stack)
        logging.getLogger("dsense").error("A member failed:\n%s", details.rstrip())
