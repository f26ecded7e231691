"""decoop words."""

import argparse
from pathlib import Path

from decoop.errors import DecoopError
from decoop.util.tabular import markdown


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a run folder, or a file from `decoop fit`")
    parser.add_argument("--top", type=int, default=5, metavar="N", help="words for each vector (default: 5)")
    parser.add_argument("--backbone", help="where the model's backbone is now, if it has moved")
    parser.add_argument("--trainer", metavar="MODULE:CLASS", help="where the model's method is, if it is your own")


def run(args: argparse.Namespace) -> None:
    if args.top < 1:
        raise DecoopError("--top must be at least 1.")
    from decoop.backbone.clip import load_backbone
    from decoop.config.registry import method_class
    from decoop.model.model import Model
    from decoop.model.nearest_words import learned_contexts, nearest_words

    model = Model.load(args.model, [method_class(args.trainer)] if args.trainer else ()).tuned
    model.check_backbone(clip := load_backbone(args.backbone or model.backbone))
    if not (contexts := learned_contexts(model.method, clip)):
        raise DecoopError(f"A model of {type(model.method).__name__} has no learned context.")
    rows = [
        [name, str(place), ", ".join(f"{word} ({distance:.2f})" for word, distance in words)]
        for name, context in contexts.items()
        for place, words in enumerate(nearest_words(clip, context, args.top), start=1)
    ]
    print(markdown(["Context", "Vector", "Nearest words (distance)"], rows))
