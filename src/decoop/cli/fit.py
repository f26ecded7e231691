"""decoop fit."""

import argparse
from collections import Counter
from pathlib import Path

from decoop.cli import options
from decoop.config.reading import pairs
from decoop.console import log
from decoop.evaluation.records import refuse_model_of_run
from decoop.inputs.labelled import read_labelled
from decoop.methods import DEFAULT_METHOD
from decoop.names import listing
from decoop.outputs import MODEL

CLASSES_SHOWN = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_labelled_images(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL", help="the file to write")
    options.add_new_names(parser)
    parser.add_argument("--trainer", default=DEFAULT_METHOD, help=f"{options.TRAINER_HELP} (default: %(default)s)")
    parser.add_argument("--backbone", help=options.BACKBONE_HELP)
    parser.add_argument("--template", help="the text around a name (default: 'a photo of a {}.')")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-estimate", action="store_true", help="skip the accuracy estimate, which fits again")
    options.add_device(parser)
    options.add_set(parser)


def run(args: argparse.Namespace) -> None:
    new, images = options.new_names(args), read_labelled(args.images)
    images.refuse_empty_classes(allowed=new)
    MODEL.check(args.output)
    refuse_model_of_run(args.output)
    counted = [f"{label!r} ({count})" for label, count in sorted(Counter(images.labels).items())]
    log.info(f"Classes with images: {listing(counted, CLASSES_SHOWN)}")
    if new:
        log.info(f"Classes by name alone: {listing(list(map(repr, new)), CLASSES_SHOWN)}")
    from decoop.api import OpenWorldClassifier

    choices = {name: getattr(args, name) for name in ("trainer", "backbone", "template", "seed", "device", "precision")}
    classifier = OpenWorldClassifier(new, **choices, options=pairs(args.opts)).fit(images.paths, images.labels)
    classifier.save(args.output)
    classes = classifier.model_.classes
    log.info(
        f"Wrote {args.output}: {classifier.model_.trainer} on {len(images.paths)} images of {len(classes.base)} "
        f"classes, and {len(classes.new)} more by name."
    )
    if args.no_estimate:
        return
    if estimate := classifier.estimate_accuracy(images.paths, images.labels):
        print(
            f"Accuracy on {estimate.images} held-out images of the classes that have images: "
            f"{estimate.accuracy:.1f}% (zero-shot CLIP: {estimate.zero_shot:.1f}%)"
        )
    else:
        log.info("No accuracy estimate: that needs a class with two different images.")
