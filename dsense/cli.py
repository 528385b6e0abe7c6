"""The command line's options and help. Each command calls the `dsense` function of its name."""

import sys
from collections.abc import Callable
from typing import Any

import click


def _option(declaration: str, help: str, name: str = "", **settings: Any) -> Callable:
    """`declaration` is "--flag", or "--option VALUE". `name` is the keyword, if that differs."""
    flag, _, metavar = declaration.partition(" ")
    settings |= {"metavar": metavar} if metavar else {"is_flag": True}
    return click.option(flag, *filter(None, [name]), help=help, **settings)


_COMMON = [
    _option(
        "--workers N",
        "Number of worker processes to start. Default: one for each core; a small job runs "
        "without any.",
        type=int,
    ),
    _option(
        "--cluster local|slurm",
        "Start the workers on this machine, or as Slurm jobs. Default: local.",
    ),
    _option("--memory-limit SIZE", "Memory that each worker may use, such as 4GB."),
    _option(
        "--scheduler ADDRESS", "Use the running Dask cluster at this address, and start no workers."
    ),
    _option(
        "--dashboard PORT",
        "Serve the local cluster's dashboard on 127.0.0.1, at this port.",
        type=int,
    ),
    _option("--json", "Print the result as JSON instead of text.", "as_json"),
    _option("--summary-dir DIR", "Save the JSON result in this folder, even if the command fails."),
]
_DEVICE = _option(
    "--device cpu|cuda",
    "Where the networks run. With cuda, there is one worker for each NVIDIA GPU. Default: cpu.",
)
_OVERWRITE = _option(
    "--overwrite",
    "Allow replacing files, models and masks that you or another job wrote. Input files are never "
    "replaced.",
)
_ALLOW_COMMANDS = _option(
    "--allow-commands",
    "Run the shell commands that a manifest gives in place of audio files. Use this only for a "
    "manifest that you trust.",
)
_WHERE = _option(
    "--where CONDITION",
    "Use only the recordings whose columns meet this condition, such as "
    "\"snr_db > 5 and language = 'en'\".",
)
_DRY_RUN = _option(
    "--dry-run", "Estimate the hours of audio, core-hours and disk space, and then stop."
)
_SEED = _option("--seed N", "Seed for the random numbers. Default: 0.", type=int)
_SPEECH = _option(
    "--speech INPUT",
    "Clean speech to train the gmm synthesis on. Default: the clean speech of the training data.",
)
_CLIPS = _option(
    "--clips N",
    "Number of audio clips to embed in the report. 0 embeds none. Default: 10.",
    type=int,
)
_SCORING = [
    _option(
        "--metric NAME",
        "Metric to measure: sdr, stoi, pesq, dnsmos, all (every built-in one), or the name of a "
        "plug-in. Repeat for several. Default: sdr and stoi, or dnsmos if there is no clean "
        "speech.",
        "metrics",
        multiple=True,
    ),
    _option(
        "--asr MODEL",
        "Measure the word error rate with this Hugging Face model, such as openai/whisper-tiny. "
        "The manifest must have transcripts.",
    ),
    _option(
        "--asr-command COMMAND",
        'Measure the word error rate with your own program, such as "recognise {input}". It must '
        "read the WAV file {input} and print the text.",
    ),
    _option(
        "--language CODE",
        "Language of the transcripts, such as en or fr. Default: the manifest's language column, "
        "or else English.",
    ),
    _option(
        "--by COLUMN",
        "Also show the scores for each value of this manifest column. Repeat for several.",
        multiple=True,
    ),
    _option(
        "--require METRIC[=VALUE]",
        "Exit with status 1 if a score is not good enough. 'wer' means no worse than the input, "
        "'wer=20%' means 20% or better, and 'sdr_gain=3' means at least 3 dB better than the "
        "input. Repeat for several.",
        multiple=True,
    ),
    _CLIPS,
]
_INPUT = "INPUT is an audio file, a folder, a manifest or shards."


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="dsense")
def main() -> None:
    """Run speech enhancers over a corpus on Dask, and learn to combine them.

    An INPUT can be an audio file, a folder of audio, or a manifest. A manifest is a CSV file with
    the columns id, noisy and optionally clean. Common Voice, NeMo, lhotse and Kaldi manifests work
    too. Paired data is a manifest with a clean column, or a folder that holds noisy/ and clean/.
    An INPUT can also be a shard or a folder of shards: WebDataset tars, Hugging Face Parquet or
    lhotse Shar.

    If a command is interrupted, run it again to resume.

    The exit status is 0 if everything succeeded, 1 if some items failed, and 2 if the command
    could not run.
    """


def _command(verb: str, summary: str, arguments: str, *parameters: Callable) -> None:
    """Add a command. `arguments` is the paragraph of help that describes its arguments."""

    def call(**given: Any) -> None:
        from dsense.commands.starting import starting  # not needed for --help

        with starting(verb, given):
            from dsense.commands.running import run_verb

            sys.exit(run_verb(verb, **given))

    for parameter in reversed([*parameters, *_COMMON]):
        parameter(call)
    main.command(verb, help=f"{summary}\n\n{arguments}")(call)


_command(
    "demo",
    "Try the whole pipeline on bundled audio, without a network.",
    "OUT is the folder for the data, the model and the report. Default: dsense-demo.",
    click.argument("out", required=False),
)
_command(
    "enhance",
    "Remove the noise from recordings of speech.",
    f"{_INPUT} OUT is the folder for the enhanced audio. If INPUT is one file, OUT can be a file.",
    click.argument("input"),
    click.argument("out"),
    _option(
        "--model NAME|PATH",
        "Model to use: fast, best, or a folder that train wrote. Default: fast.",
    ),
    _option("--enhancer NAME", "Use one enhancer, such as logmmse, instead of a model."),
    _option("--pipeline PATH", "Pipeline file (TOML) that declares your own enhancers."),
    _option("--store STORE", "Also save the masks in this Zarr store."),
    _option(
        "--for listening|asr",
        "What the audio is for. With asr, each file keeps as much of its input as suits a speech "
        "recogniser. Default: listening.",
        "purpose",
    ),
    _option(
        "--max-attenuation DB",
        "Reduce no sound by more than this many decibels. Default: no limit.",
        "max_attenuation_db",
        type=float,
    ),
    _option("--split", "Cut recordings of over 30 s into utterances of 2 to 30 s, at pauses."),
    _option("--rate HZ", "Sample rate of the output. Default: the input's.", "rate_hz", type=int),
    _option(
        "--format flac|wav|opus",
        "Format of the output. Default: the input's, or FLAC if that is lossy.",
    ),
    _option(
        "--loudness LUFS",
        "Bring each output to this loudness, such as -23, as far as it can go without clipping. "
        "Default: the level stays.",
        "loudness_lufs",
        type=float,
    ),
    _option(
        "--shards tar|parquet|shar",
        "Write shards of this kind: WebDataset, Hugging Face or lhotse. Default: the input's kind.",
    ),
    _option("--prune", "Delete this job's earlier outputs if their input files are gone."),
    _DRY_RUN,
    _WHERE,
    _ALLOW_COMMANDS,
    _OVERWRITE,
    _DEVICE,
)
_command(
    "adapt",
    "Adapt a model to your corpus, from its noisy audio alone.",
    f"{_INPUT} MODEL is the folder to save the adapted model into.",
    click.argument("input"),
    click.argument("model"),
    _option(
        "--pipeline NAME|PATH",
        "Pipeline to adapt: fast, best, or a TOML file with your own enhancers. Default: fast.",
    ),
    _option("--minutes N", "Time that the command may take, in minutes. Default: 10.", type=float),
    _option("--speech INPUT", "Clean speech of your own, to learn from as well."),
    _SEED,
    _WHERE,
    _ALLOW_COMMANDS,
    _OVERWRITE,
    _DEVICE,
)
_command(
    "survey",
    "Measure the noise, speech and bandwidth of each recording, without clean speech.",
    f"{_INPUT} OUT is the folder for survey.csv and report.html.",
    click.argument("input"),
    click.argument("out"),
    _CLIPS,
    _WHERE,
    _ALLOW_COMMANDS,
    _OVERWRITE,
    _DEVICE,
)
_command(
    "extract",
    "Run a pipeline's enhancers and save their masks.",
    f"{_INPUT} STORE is the Zarr store to create or update.",
    click.argument("input"),
    click.argument("store"),
    _option(
        "--pipeline NAME|PATH",
        "Pipeline to run: a built-in name or a TOML file. Default: the store's own pipeline, or "
        "ensemble-2013 for a new store.",
    ),
    _option("--keep-waveforms", "Save the waveforms too. For paired data they are always saved."),
    _option("--verify", "Check everything in the store, and compute any damaged part again."),
    _DRY_RUN,
    _WHERE,
    _ALLOW_COMMANDS,
    _OVERWRITE,
    _DEVICE,
)
_command(
    "train",
    "Train a stacker, which combines the enhancers' masks.",
    "STORE is a store that extract filled from paired data. MODEL is the folder to save into.",
    click.argument("store"),
    click.argument("model"),
    _option(
        "--pipeline NAME|PATH",
        "Pipeline to train: a built-in name or a TOML file. Default: the one that filled STORE.",
    ),
    _SPEECH,
    _ALLOW_COMMANDS,
    _OVERWRITE,
    _DEVICE,
)
_command(
    "score",
    "Measure enhanced audio and compare it with the input.",
    "ENHANCED is a folder of enhanced audio, or one file. Give several to compare several systems.",
    click.argument("enhanced", nargs=-1, required=True),
    _option("--reference INPUT", "The clean speech to compare with, or paired data."),
    _option(
        "--input INPUT", "The audio before enhancement. It is not needed if --reference is paired."
    ),
    _option("--out DIR", "Write scores.csv, summary.json and report.html into this folder."),
    *_SCORING,
    _WHERE,
    _ALLOW_COMMANDS,
    _OVERWRITE,
    _DEVICE,
)
_command(
    "run",
    "Extract, train, enhance and score in one command.",
    "PIPELINE is a built-in name, such as ensemble-2013, or a TOML file. OUT is the folder for the "
    "stores, the model, the enhanced audio and the report.",
    click.argument("pipeline"),
    click.argument("out"),
    _option("--train INPUT", "Paired data to train the stacker on.", required=True),
    _option("--test INPUT", "Paired data to enhance and score.", required=True),
    *_SCORING,
    _SPEECH,
    _WHERE,
    _ALLOW_COMMANDS,
    _OVERWRITE,
    _DEVICE,
)
_command(
    "mix",
    "Make paired data by adding noise to clean speech.",
    "SPEECH and NOISE are each an audio file, a folder or a manifest. OUT is the folder for "
    "noisy/, clean/ and manifest.csv.",
    click.argument("speech"),
    click.argument("noise"),
    click.argument("out"),
    _option("--count N", "Number of pairs to make. Default: one for each speech file.", type=int),
    _option(
        "--snr DB",
        "Signal-to-noise ratio to mix at. Repeat for several. Default: -6 to 9 dB in steps of 3, "
        "or a wider range with --augment.",
        "snrs_db",
        type=float,
        multiple=True,
    ),
    _option(
        "--synthetic NAME",
        "Also use generated noise: white, pink or speech-shaped. Repeat for several.",
        multiple=True,
    ),
    _option("--rooms INPUT", "Add reverberation to the speech with these room impulse responses."),
    _option(
        "--rate HZ",
        "Sample rate of the pairs. Default: the rate of the speech.",
        "rate_hz",
        type=int,
    ),
    _option("--crossed", "Mix every speech file with every type of noise at every SNR."),
    _option("--augment", "Randomly vary the voices, rooms, channels and noises, for training."),
    _SEED,
    _WHERE,
    _ALLOW_COMMANDS,
    _OVERWRITE,
)
_command(
    "prior",
    "Train the model of clean speech that the VTS enhancers use.",
    "SPEECH is clean speech: an audio file, a folder or a manifest. OUT is the file to write.",
    click.argument("speech"),
    click.argument("out"),
    _option("--components N", "Number of Gaussians in the model. Default: 256.", type=int),
    _option("--passes N", "Number of EM iterations over the speech. Default: 30.", type=int),
    _SEED,
    _WHERE,
    _ALLOW_COMMANDS,
    _OVERWRITE,
)
_command(
    "inspect",
    "Describe a store, a model or a run.",
    "PATH is a folder that dsense wrote, or the name of a bundled model such as fast.",
    click.argument("path"),
    _option("--verify", "Check everything in a store against its checksums. Nothing is changed."),
    _option("--utterance ID", "Describe only this recording of a store, or one block of it."),
    _option("--plot FILE", "Draw the masks of --utterance in this PNG, SVG or PDF file."),
    _OVERWRITE,
)
