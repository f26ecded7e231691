"""decoop export."""

import argparse
from pathlib import Path

from decoop.cli import options
from decoop.util.console import log
from decoop.util.outputs import ONNX


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser, with_device=False)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="the .onnx file to write")
    parser.add_argument("--small", action="store_true", help="a quarter of the size, which changes a few labels")
    parser.set_defaults(device="cpu", precision="fp32")


def run(args: argparse.Namespace) -> None:
    ONNX.check(args.output)
    options.load_classifier(args).export(args.output, small=args.small)
    log.info(f"Wrote {args.output} ({args.output.stat().st_size / 1e6:,.0f} MB), after checking it in onnxruntime.")
