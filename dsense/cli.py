"""The command line: each command hands its arguments to the verb of the same name."""

import gc
import json
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any

import click

import dsense
from dsense.errors import DsenseError, is_fatal
from dsense.outcome import Outcome
from dsense.report.terminal import failure_lines, printable, result_lines

SOME_FAILED, COULD_NOT_RUN, SIGNALLED = 1, 2, 128
_ENDINGS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]

_EVERYWHERE = [
    click.option(
        "--workers", type=int, help="To start.  [default: one for each core, if any are needed]"
    ),
    click.option("--cluster", metavar="local|slurm", help="Where they start.  [default: local]"),
    click.option("--memory-limit", metavar="SIZE", help="For each of them, such as 4GB."),
    click.option("--scheduler", metavar="ADDRESS", help="Join this Dask cluster instead."),
    click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
    click.option("--summary-dir", metavar="DIR", help="Leave that JSON here, however it ends."),
]
_OVERWRITE = click.option(
    "--overwrite", is_flag=True, help="Replace outputs that dsense did not write; never inputs."
)
_COMMANDS = click.option(
    "--allow-commands", is_flag=True, help="Run the shell commands that a manifest gives for audio."
)
_DRY_RUN = click.option(
    "--dry-run", is_flag=True, help="Only estimate hours of audio, core-hours and disk."
)
_SPEECH = click.option(
    "--speech", metavar="INPUT", help="Clean speech for a gmm synthesis.  [default: the training's]"
)
_SCORING = [
    click.option(
        "--metric",
        "metrics",
        metavar="NAME",
        multiple=True,
        help="sdr, stoi, pesq, dnsmos or all. Repeat for several.  "
        "[default: sdr and stoi, or dnsmos with no reference]",
    ),
    click.option("--asr", metavar="MODEL", help="Word error rate, by this Hugging Face model."),
    click.option("--asr-command", metavar="COMMAND", help='Or by one like "recognise {input}".'),
    click.option("--language", metavar="CODE", help="Of the transcripts, such as en or fr."),
    click.option("--by", metavar="COLUMN", multiple=True, help="Group the results by this."),
    click.option(
        "--require",
        metavar="METRIC[=VALUE]",
        multiple=True,
        help="Fail if worse than the input, or than a value: wer, sdr_gain=3, wer=20%.",
    ),
    click.option("--clips", type=int, help="That the report plays.  [default: 10]"),
]
_SEED = click.option("--seed", type=int, help="For the random draws.  [default: 0]")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="dsense")
def main() -> None:
    """Run speech enhancers over a corpus on Dask, and learn to combine them.

    INPUT is an audio file, a folder, a folder that holds noisy/ and clean/, or a manifest: CSV with
    the columns id, noisy and optionally clean, or Common Voice's, NeMo's, lhotse's or Kaldi's.
    Running a command again resumes it.

    Exit status: 0 all done, 1 some items failed, 2 the command could not run.
    """


def _command(verb: str, summary: str, *parameters: Callable, with_facts: bool = False) -> None:
    def call(as_json: bool, summary_dir: str | None, **arguments: Any) -> None:
        from dsense.report.summary import Record  # too slow to import for --help

        record, given = Record(verb), {k: x for k, x in arguments.items() if x not in (None, ())}
        status, result = _carry_out(verb, given)
        facts = result.as_json() if isinstance(result, Outcome) else {"error": result}
        summary = record.summary(status, facts) if as_json or summary_dir else {}
        try:  # first, since the terminal may have gone
            if summary_dir:
                record.leave(summary_dir, summary)
        except (DsenseError, OSError) as error:
            click.echo(printable(f"dsense: the summary was not written: {error}"), err=True)
            status = status or SOME_FAILED
        if as_json:
            click.echo(json.dumps(summary, indent=2))
        if isinstance(result, Outcome) and not as_json:
            click.echo("\n".join(map(printable, result_lines(result, with_facts=with_facts))))
        for line in failure_lines(result) if isinstance(result, Outcome) else [f"dsense: {result}"]:
            click.echo(printable(line), err=True)
        gc.freeze()  # or Python would search every object for garbage as it exits
        sys.exit(status)

    for parameter in reversed([*parameters, *_EVERYWHERE]):
        parameter(call)
    main.command(verb, help=summary)(call)


def collect_less_often() -> None:
    """A large corpus is millions of objects, none of them garbage."""
    gc.set_threshold(100_000)


def _carry_out(verb: str, arguments: dict[str, Any]) -> tuple[int, Outcome | str]:
    """The exit status, with the outcome or why there is none."""

    def terminate(number: int, _: object) -> None:
        for each in _ENDINGS:  # a second would cut the clearing up short
            signal.signal(each, signal.SIG_IGN)
        raise KeyboardInterrupt(number)

    for each in _ENDINGS:
        if signal.getsignal(each) != signal.SIG_IGN:  # as under nohup
            signal.signal(each, terminate)
    collect_less_often()
    try:
        outcome = getattr(dsense, verb)(**arguments)
    except (DsenseError, OSError) as error:
        advice = ". Make room, and run the same command to resume." if is_fatal(error) else ""
        return COULD_NOT_RUN, f"{error}{advice}"
    except Exception as error:  # Python's own status, 1, would say that the command finished
        traceback.print_exc()
        return COULD_NOT_RUN, f"stopped by an unexpected {type(error).__name__}."
    except KeyboardInterrupt as stop:
        status = SIGNALLED + next(iter(stop.args), signal.SIGINT)
        return status, "interrupted. Run the same command to resume."
    return SOME_FAILED if outcome.failures else 0, outcome


_command(
    "demo",
    "Run the whole job on bundled synthetic audio, offline.\n\nOUT is dsense-demo by default.",
    click.argument("out", required=False),
)
_command(
    "enhance",
    "Write a cleaner copy of each recording of INPUT to OUT.",
    click.argument("input"),
    click.argument("out"),
    click.option("--model", metavar="NAME|PATH", help="fast, best or a folder.  [default: fast]"),
    click.option("--enhancer", metavar="NAME", help="Use one enhancer alone, such as logmmse."),
    click.option("--pipeline", metavar="PATH", help="The file that declares your own enhancers."),
    click.option("--store", metavar="STORE", help="Also keep the masks here."),
    click.option(
        "--max-attenuation",
        "max_attenuation_db",
        metavar="DB",
        type=float,
        help="Turn nothing down by more than this.  [default: no limit]",
    ),
    click.option("--prune", is_flag=True, help="Delete earlier outputs whose input is gone."),
    _DRY_RUN,
    _COMMANDS,
    _OVERWRITE,
)
_command(
    "extract",
    "Run a pipeline's enhancers over INPUT and keep their masks in STORE.",
    click.argument("input"),
    click.argument("store"),
    click.option(
        "--pipeline", metavar="NAME|PATH", help="[default: the store's, or ensemble-2013]"
    ),
    click.option("--keep-waveforms", is_flag=True, help="Even where there is no clean speech."),
    click.option("--verify", is_flag=True, help="Read every cell, and recompute the damaged."),
    _DRY_RUN,
    _COMMANDS,
    _OVERWRITE,
)
_command(
    "train",
    "Learn a stacker from STORE and save it in the folder MODEL.",
    click.argument("store"),
    click.argument("model"),
    click.option("--pipeline", metavar="NAME|PATH", help="[default: the one that filled STORE]"),
    _SPEECH,
    _COMMANDS,
    _OVERWRITE,
    with_facts=True,
)
_command(
    "score",
    "Measure each folder ENHANCED, beside the untouched input.",
    click.argument("enhanced", nargs=-1, required=True),
    click.option("--reference", metavar="INPUT", help="The clean speech, or paired data."),
    click.option("--input", metavar="INPUT", help="The untouched audio, if it is not paired."),
    click.option("--out", metavar="DIR", help="For scores.csv, summary.json and report.html."),
    *_SCORING,
    _COMMANDS,
    _OVERWRITE,
)
_command(
    "run",
    "Extract, train, enhance, score and report, all in OUT.",
    click.argument("pipeline"),
    click.argument("out"),
    click.option("--train", metavar="INPUT", required=True, help="Paired data to learn from."),
    click.option("--test", metavar="INPUT", required=True, help="Paired data to score on."),
    *_SCORING,
    _SPEECH,
    _COMMANDS,
    _OVERWRITE,
)
_command(
    "mix",
    "Make paired data in OUT from clean SPEECH and NOISE.",
    click.argument("speech"),
    click.argument("noise"),
    click.argument("out"),
    click.option("--count", type=int, help="Pairs to make.  [default: one per speech file]"),
    click.option(
        "--snr",
        "snrs_db",
        metavar="DB",
        type=float,
        multiple=True,
        help="Repeat for several.  [default: -6 to 9 in steps of 3]",
    ),
    click.option(
        "--synthetic",
        metavar="NAME",
        multiple=True,
        help="Also use white, pink or speech-shaped noise. Repeat for several.",
    ),
    click.option("--rooms", metavar="INPUT", help="Impulse responses to put the speech through."),
    click.option("--rate", "rate_hz", metavar="HZ", type=int, help="[default: the speech's own]"),
    click.option("--crossed", is_flag=True, help="Every speech file, type of noise and SNR."),
    click.option(
        "--augment", is_flag=True, help="Vary voices, rooms, channels and noises, to train on."
    ),
    _SEED,
    _COMMANDS,
    _OVERWRITE,
)
_command(
    "prior",
    "Fit the model of clean SPEECH that VTS uses, into the file OUT.",
    click.argument("speech"),
    click.argument("out"),
    click.option("--components", type=int, help="Gaussians in the mixture.  [default: 256]"),
    click.option("--passes", type=int, help="Of EM.  [default: 30]"),
    _SEED,
    _COMMANDS,
    _OVERWRITE,
)
_command(
    "inspect",
    "Describe a store, a model or a run.",
    click.argument("path"),
    click.option("--verify", is_flag=True, help="Read every cell of a store against its checksum."),
    click.option("--utterance", metavar="ID", help="Describe this row or recording of a store."),
    click.option("--plot", metavar="FILE", help="And draw its masks, as PNG, SVG or PDF."),
    _OVERWRITE,
    with_facts=True,
)
