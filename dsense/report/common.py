"""What the pages of `score`, `run` and `survey` have in common."""

import base64
import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from dsense.errors import DsenseError
from dsense.outcome import counted

PAGE = "report.html"
DEFAULT_CLIPS, _MOST_CLIPS = 10, 40
_MOST_LISTED, _LONGEST_TEXT = 200, 600


def render(template: str, **values: object) -> str:
    """Fill in a template of this folder. All text is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "base64": lambda content: base64.b64encode(content).decode(),
        "short": lambda text: text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…",
        "json": lambda values: json.dumps(values, indent=2, ensure_ascii=False),
    }
    page = environment.get_template(template)
    return page.render(values, most_listed=_MOST_LISTED, counted=counted)


def check_clip_count(clips: int) -> None:
    if not 0 <= clips <= _MOST_CLIPS:
        raise DsenseError(f"--clips must be from 0 to {_MOST_CLIPS}, not {clips}.")


def sharing_warning(n_recordings: int, *, has_text: bool = False) -> str:
    """What a reader must know before passing a page on. Empty if it plays no recordings."""
    return bool(n_recordings) * (
        f"{PAGE} holds audio clips of {counted(n_recordings, 'recording')}"
        f"{', with transcripts' * has_text}. Anyone who gets the file can play them. "
        f"To make a report without them, run again with --clips 0."
    )


def command_line(words: Sequence[object], options: Mapping[str, object]) -> str:
    """An option is a flag if it is a bool, repeated if it is a list, and left out if it is None."""
    command = ["dsense", *words]
    for name, value in options.items():
        for each in value if isinstance(value, list) else [value]:
            if each is not None and each is not False:
                command += [name] if each is True else [name, each]
    return shlex.join(map(str, command))
