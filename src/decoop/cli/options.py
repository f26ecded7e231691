"""Arguments that several commands share."""

import argparse
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from decoop.cli.startup import for_the_whole_process
from decoop.config.config import Config
from decoop.config.reading import Flat, pairs
from decoop.datasets import DATASETS, dataset_keys
from decoop.errors import DecoopError
from decoop.inputs.descriptions import described_labels
from decoop.inputs.folders import find_images
from decoop.inputs.labels import Label
from decoop.inputs.name_lists import names_from_words, read_names
from decoop.inputs.sources import Sources, read_sources
from decoop.methods import BUILT_IN

if TYPE_CHECKING:
    from decoop.classifier.classifier import Classifier

OTHER_BACKBONES = "ViT-B/32, ViT-L/14, or an open_clip MODEL:TAG, MODEL:TAG:FILE, hf-hub:NAME or folder"
BACKBONE_HELP = f"ViT-B/16 (the default), SigLIP2-B/16, {OTHER_BACKBONES}"
DATASET_HELP = f"one of {', '.join(DATASETS)}; the path of your own data; or module:Class"
TRAINER_HELP = f"one of {', '.join(BUILT_IN)}; or your own method as module:Class"


def add_root(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--root", help="the folder that holds the benchmarks (default: data), or your own data")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda, cuda:N or mps (default: the fastest there is)")
    parser.add_argument(
        "--precision",
        choices=("fp32", "fp16", "bf16", "int8"),
        help="int8 is the fastest on a CPU, and changes a few labels (default: fp16 on CUDA; for a classifier, bf16 "
        "on a CPU that has it; otherwise fp32)",
    )


def add_pairs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config keys, such as DATASET.NUM_SHOTS 4")


def add_set(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        dest="opts",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY VALUE",
        help="config keys, such as OPTIM.MAX_EPOCH 20",
    )


def add_labelled_images(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="*",
        type=Path,
        metavar="IMAGES",
        help="a folder that has a folder for each class, or a CSV of path and label; a CSV may correct the others",
    )
    parser.add_argument("--junk", type=Path, metavar="FOLDER", help="images that are of none of the classes")


def labelled_images(args: argparse.Namespace, known: Collection[str] = (), new: Collection[Label] = ()) -> Sources:
    junk = list(find_images(args.junk)) if args.junk and args.junk.is_dir() else []
    if args.junk and not junk:
        raise DecoopError(f"{args.junk} is not a folder that holds images.")
    return read_sources(args.sources, known, junk, list(map(str, new)))


def add_model(parser: argparse.ArgumentParser, with_device: bool = True) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file from `decoop fit`, or a run folder")
    add_new_names(parser)
    parser.add_argument("--backbone", help="where the model's backbone is now, if it has moved")
    parser.add_argument("--trainer", metavar="MODULE:CLASS", help="where the model's method is, if it is your own")
    if with_device:
        add_device(parser)


def load_classifier(args: argparse.Namespace) -> "Classifier":
    new, described = new_names(args), descriptions(args)
    choices = {name: getattr(args, name) for name in ("trainer", "device", "precision")}
    with for_the_whole_process():
        from decoop.classifier.classifier import Classifier

        classifier = Classifier.load(args.model, args.backbone, **choices)
    return classifier.add_classes(new, described) if new or described else classifier


def add_new_names(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--new",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="classes without images; NAMES.txt is read as one name a line",
    )
    parser.add_argument("--new-file", type=Path, metavar="FILE", help="the same from a file of any name")
    parser.add_argument("--classes", type=Path, metavar="FILE", help="a table of label and description, or JSON")


def descriptions(args: argparse.Namespace) -> dict[Label, tuple[str, ...]]:
    return described_labels(args.classes, like=())


def new_names(args: argparse.Namespace) -> list[str]:
    return (read_names(args.new_file) if args.new_file else []) + names_from_words(args.new)


def given(flags: Flat) -> Flat:
    """The keys whose flags were used."""
    return {key: value for key, value in flags.items() if value not in (None, "")}


def data_config(dataset: str, root: str | None, typed: Flat) -> Config:
    """For the commands that read a dataset and train nothing."""
    keys = {"DATASET.NUM_SHOTS": -1} | given({"DATASET.ROOT": root}) | dataset_keys(dataset) | typed
    template = {"DATASET.TEMPLATE"} & keys.keys()  # `embed` writes it into its file
    return Config(keys, trainers=["ZeroshotCLIP"] if template else [])


def typed_keys(args: argparse.Namespace, flags: Flat) -> Flat:
    return given(flags | {"DEVICE": args.device, "PRECISION": args.precision}) | pairs(args.opts)
