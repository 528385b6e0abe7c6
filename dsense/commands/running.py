"""Running a verb for the command line: signals, the exit status, and what is printed."""

import gc
import json
import signal
import time
import traceback
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

import dsense
from dsense import build
from dsense.cluster.cluster import noting_lost_workers
from dsense.errors import DsenseError, is_disk_full
from dsense.fs.content import write_text
from dsense.fs.paths import as_path, is_url, require_writable
from dsense.outcome import Outcome, counted
from dsense.report.terminal import failure_lines, printable, result_lines
from dsense.tasks.logs import log_with_timestamps

_SOME_FAILED, _COULD_NOT_RUN, _SIGNALLED = 1, 2, 128
_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
_PRINTS_FACTS = ("train", "inspect")


def run_verb(verb: str, as_json: bool, summary_dir: str | None, **arguments: Any) -> int:
    """Call `dsense.<verb>`, print its outcome, and return the exit status."""
    started, clock = datetime.now(UTC), time.monotonic()
    given = {k: x for k, x in arguments.items() if x not in (None, ())}
    with noting_lost_workers() as lost:
        status, result = _call(verb, given, summary_dir)
    if as_json or summary_dir:
        seconds = time.monotonic() - clock
        summary = {
            "command": verb,
            "status": status,
            "started": started.isoformat(timespec="seconds"),
            "seconds": round(seconds, 1),
            "workers_lost": len(lost),
            **(_as_json(result, seconds) if isinstance(result, Outcome) else {"error": result}),
            "versions": build.versions(),
        }
        text = json.dumps(summary, indent=2)
    if summary_dir:  # before any printing, because the terminal may have been closed
        name = f"{started:%Y-%m-%dT%H%M%SZ}-{verb}-{uuid.uuid4().hex[:4]}.json"
        try:
            write_text(as_path(summary_dir) / name, text + "\n")
        except (DsenseError, OSError) as error:
            click.echo(printable(f"dsense: the summary was not written: {error}"), err=True)
            status = status or _SOME_FAILED
    if as_json:
        click.echo(text)
    elif isinstance(result, Outcome):
        lines = result_lines(result, with_facts=verb in _PRINTS_FACTS)
        click.echo("\n".join(map(printable, lines)))
    for line in failure_lines(result) if isinstance(result, Outcome) else [f"dsense: {result}"]:
        click.echo(printable(line), err=True)
    if lost:
        click.echo(f"dsense: lost {counted(len(lost), 'worker')} during the run.", err=True)
    gc.freeze()  # or Python would search every object for garbage as it exits
    return status


def _as_json(outcome: Outcome, seconds: float) -> dict[str, Any]:
    return {"times_real_time": round(3600 * outcome.hours / seconds, 1), **outcome.as_json()}


def _call(
    verb: str, arguments: dict[str, Any], summary_dir: str | None
) -> tuple[int, Outcome | str]:
    """Return the exit status, and either the outcome or an error message."""
    for each in _STOP_SIGNALS:
        if signal.getsignal(each) != signal.SIG_IGN:  # nohup ignores SIGHUP
            signal.signal(each, _interrupt)
    log_with_timestamps()
    try:
        function = getattr(dsense, verb)
        if summary_dir and not is_url(summary_dir):
            require_writable(Path(summary_dir))
        outcome = function(**arguments)
    except DsenseError as error:
        return _COULD_NOT_RUN, str(error)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        advice = " Free some space, and run the same command to resume." * is_disk_full(error)
        return _COULD_NOT_RUN, f"{cause}.{advice}"
    except Exception as error:  # Python's own status, 1, would say that the command finished
        traceback.print_exc()
        return _COULD_NOT_RUN, f"stopped by an unexpected {type(error).__name__}."
    except KeyboardInterrupt as stop:
        status = _SIGNALLED + next(iter(stop.args), signal.SIGINT)
        return status, "interrupted. Run the same command to resume."
    return _SOME_FAILED if outcome.failures else 0, outcome


def _interrupt(number: int, _: object) -> None:
    for each in _STOP_SIGNALS:  # a second signal would cut the cleanup short
        signal.signal(each, signal.SIG_IGN)
    raise KeyboardInterrupt(number)
