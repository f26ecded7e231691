"""The `decoop` command."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from decoop.cli.startup import shorten_start_and_exit
from decoop.errors import DecoopError
from decoop.util.console import Console, logging_to
from decoop.util.outside import needs_traceback

# Each is a module here, with `add_arguments(parser)` and `run(args)`.
COMMANDS = {
    "fit": "learn a classifier from your own labelled images and new class names",
    "predict": "classify images with a fitted model",
    "evaluate": "measure a fitted model on labelled images",
    "export": "write a fitted model as one ONNX file",
    "train": "one run of a trainer on a dataset, with CoOp's flags",
    "sweep": "a grid of trainers, datasets, shots and seeds: here, across GPUs, or on Slurm",
    "report": "tables of finished runs",
    "plot": "figures of finished runs",
    "words": "the nearest words to each vector of a model's learned context",
    "download": "fetch benchmarks",
    "check": "list everything missing or unreadable in a dataset",
    "embed": "write a dataset's image embeddings to one .npz file",
    "dassl": "run a Dassl checkout's train.py with our trainers registered",
}
BAD_INPUT, INTERRUPTED = 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    listing = "".join(f"\n  {name:10}{summary}" for name, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="decoop",
        usage="decoop COMMAND ...",
        description=f"Open-world prompt tuning of CLIP.\n\ncommands:{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="`decoop COMMAND --help` says more")
    name = parser.parse_args(argv[:1] or ["--help"]).command
    if name != "dassl":  # a host's program starts and ends as it would alone
        shorten_start_and_exit()
    command = import_module(f"decoop.cli.{name}")
    parser = argparse.ArgumentParser(prog=f"decoop {name}", description=COMMANDS[name], allow_abbrev=False)
    command.add_arguments(parser)
    args = getattr(command, "parse", argparse.ArgumentParser.parse_intermixed_args)(parser, argv[1:])
    if isinstance(sys.stdout, io.TextIOWrapper):  # names and paths come out whole, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        with logging_to(*getattr(command, "CONSOLES", [Console("stderr", logging.INFO)])):
            return command.run(args) or 0
    except BrokenPipeError:  # as under `| head`; the redirection stops a second error at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (DecoopError, OSError) as error:
        if needs_traceback(error):
            raise
        print(f"error: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("Interrupted. Finished work is kept: run the same command to go on.", file=sys.stderr)
        return INTERRUPTED
