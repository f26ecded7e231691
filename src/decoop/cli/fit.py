"""decoop fit."""

import argparse
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from decoop.cli import options
from decoop.config.reading import pairs
from decoop.errors import DecoopError
from decoop.evaluation.records import refuse_model_of_run
from decoop.inputs.folders import find_images
from decoop.inputs.labels import unknown_among
from decoop.inputs.names import listing
from decoop.methods import DEFAULT_METHOD
from decoop.util.console import log
from decoop.util.outputs import MODEL

if TYPE_CHECKING:
    from decoop.model.model import Model

CLASSES_SHOWN = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_labelled_images(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL", help="the file to write")
    options.add_new_names(parser)
    parser.add_argument("--unlabelled", type=Path, metavar="FOLDER", help="images to learn from, such as the inbox")
    parser.add_argument("--trainer", default=DEFAULT_METHOD, help=f"{options.TRAINER_HELP} (default: %(default)s)")
    backbones = f"SigLIP2-B/16 (the default), ViT-B/16 (the default for prompt trainers), {options.OTHER_BACKBONES}"
    parser.add_argument("--backbone", help=backbones)
    parser.add_argument("--adapt", action="store_true", help="tune the image tower first: minutes on a CPU")
    parser.add_argument("--template", help="the text around a name (default: 'a photo of a {}.', or from --unlabelled)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-estimate", action="store_true", help="skip the accuracy estimate, which fits again")
    options.add_device(parser)
    options.add_set(parser)


def run(args: argparse.Namespace) -> None:
    described = options.descriptions(args)
    listed = [*options.new_names(args), *described]
    sources = options.labelled_images(args, new=listed)
    images = sources.labelled
    new = unknown_among(listed, set(images.labels))
    if not images.paths and not new:
        raise DecoopError("Give a folder of labelled images, or the names of classes after --new, or both.")
    images.refuse_empty_classes(allowed=list(map(str, new)))
    unlabelled = list(find_images(args.unlabelled)) if args.unlabelled and args.unlabelled.is_dir() else []
    if args.unlabelled and not unlabelled:
        raise DecoopError(f"{args.unlabelled} is not a folder that holds images.")
    MODEL.check(args.output)
    refuse_model_of_run(args.output)
    counted = [f"{label!r} ({count})" for label, count in sorted(Counter(images.labels).items())]
    if counted:
        log.info(f"Classes with images: {listing(counted, CLASSES_SHOWN)}")
    if new:
        log.info(f"Classes by name alone: {listing(list(map(repr, new)), CLASSES_SHOWN)}")
    if sources.junk:
        log.info(f"Images of none of these classes: {len(sources.junk)}")
    from decoop.classifier.classifier import Classifier
    from decoop.classifier.estimate import NO_ESTIMATE, REVIEWED_SHARE

    names = ("trainer", "backbone", "adapt", "template", "seed", "device", "precision")
    choices = {name: getattr(args, name) for name in names}
    classifier = Classifier(new, descriptions=described, **choices, options=pairs(args.opts))
    classifier.fit(images.paths, images.labels, junk=sources.junk, unlabelled=unlabelled)
    classifier.save(args.output)
    _say_what_was_fitted(classifier.model_, args)
    if args.no_estimate or not images.paths:
        return
    if sum(sources.reviewed) > REVIEWED_SHARE * len(images.paths):
        log.warning(NO_ESTIMATE.format("images from the review page are not a fair sample"))
    elif estimate := classifier.estimate_accuracy(images.paths, images.labels):
        print(
            f"Accuracy{' without --unlabelled' if unlabelled else ''} on {estimate.images} held-out images, "
            "as a mean over the classes that have images: "
            f"{estimate.accuracy:.1f}% +/- {estimate.margin:.0f} "
            f"(zero-shot CLIP: {estimate.zero_shot:.1f}%)"
        )


def _say_what_was_fitted(model: "Model", args: argparse.Namespace) -> None:
    classes, template = model.classes, model.settings.get("DATASET.TEMPLATE")
    if args.unlabelled:
        log.info(f"Learned from {model.pool.images if model.pool else 0} unlabelled images that seem to be of a class.")
        if template and not args.template:
            log.info(f"Names are read as {template!r}. --template gives another text.")
    shots = 0 if model.provenance.labels is None else len(model.provenance.labels)
    learned = f"{model.trainer} on {shots} images of {len(classes.base)} classes, and " if classes.base else ""
    log.info(f"Wrote {args.output}: {learned}{len(classes.new)} {'more' if classes.base else 'classes'} by name.")
    if not classes.base and not args.unlabelled and not template:
        log.info("Names alone do better with --unlabelled FOLDER, or with a --template such as 'a photo of a {} bird.'")
