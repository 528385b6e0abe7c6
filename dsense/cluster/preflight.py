"""Naming, before any work, the workers that could not do it."""

from collections.abc import Mapping
from pathlib import Path

from distributed import Client

from dsense.cluster.waiting import no_workers, patience_for_workers
from dsense.errors import DsenseError
from dsense.tasks.progress import Progress

# As text, since a process that lacks dsense could not unpickle a function of ours.
_WHICH_DSENSE = """(
    __import__("dsense.build").build.name()
    if (find := __import__("importlib.util").util.find_spec)("dsense") and find("dsense.build")
    else "another dsense" if find("dsense") else "no dsense"
)"""
_NAMED = 5


def require_a_worker(client: Client, progress: Progress) -> None:
    if not client.nthreads():
        progress.say(f"Waiting for a worker to join {client.scheduler.address}.")
        try:
            client.wait_for_workers(1, patience_for_workers())
        except TimeoutError:
            raise no_workers() from None


def require_same_dsense(client: Client) -> None:
    ours = eval(_WHICH_DSENSE, {})
    found = {
        f"the worker {address}": str(each)
        for address, each in client.run(eval, _WHICH_DSENSE, {}, on_error="return").items()
    }
    found["the scheduler"] = client.run_on_scheduler(eval, _WHICH_DSENSE, {})
    _refuse({who: f"has {x}" for who, x in found.items() if x != ours}, f"Install {ours} there.")


def require_visible(client: Client, path: Path) -> None:
    answers = client.run(_problem_with, path, on_error="return")
    _refuse(
        {
            f"the worker {address}": f"cannot see {path} ({x})"
            for address, x in answers.items()
            if x
        },
        "Give every worker the same paths and credentials as this command, or use URLs.",
    )


def _problem_with(path: Path) -> str:
    try:
        return "" if path.exists() else "no such file or folder"
    except Exception as error:  # each file system has its own
        return str(error)


def _refuse(problems: Mapping[str, str], fix: str) -> None:
    if lines := [f"{who} {what}" for who, what in sorted(problems.items())]:
        more = f"; and {len(lines) - _NAMED} more" if len(lines) > _NAMED else ""
        raise DsenseError(f"{'; '.join(lines[:_NAMED])}{more}. {fix}")
