"""decoop embed."""

import argparse
from pathlib import Path

import numpy as np

from decoop.cli import options
from decoop.config.keys import Affects
from decoop.datasets.embeddings import Embeddings
from decoop.datasets.task import choose_base
from decoop.errors import DecoopError
from decoop.inputs.names import listing
from decoop.util.console import log
from decoop.util.outputs import EMBEDDINGS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dataset", required=True, help=options.DATASET_HELP)
    options.add_root(parser)
    parser.add_argument("--backbone", help=options.BACKBONE_HELP)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.npz")
    parser.add_argument("--shots", type=int, help="training images to keep of each base class (default: all)")
    parser.add_argument("--train-split", choices=("train", "val"), default="train", help="where those come from")
    options.add_device(parser)
    options.add_pairs(parser)


def run(args: argparse.Namespace) -> None:
    typed = options.typed_keys(args, {"MODEL.BACKBONE.NAME": args.backbone, "DATASET.NUM_SHOTS": args.shots})
    cfg = options.data_config(args.dataset, args.root, typed)
    if for_tests := [key for key in typed if cfg.keys[key].affects is Affects.TESTING]:
        raise DecoopError(f"The file holds the whole test split. Give {' and '.join(for_tests)} when you train on it.")
    EMBEDDINGS.check(args.output)
    import torch

    from decoop.model.provenance import Provenance, image_digests
    from decoop.runs.experiment import Experiment
    from decoop.runs.host import Host

    experiment = Experiment(cfg, Host().dataset)
    dataset, names = experiment.dataset, experiment.dataset.classnames
    base = set(choose_base(cfg.DATASET, names, dataset.base))
    rows = [row for row in getattr(dataset.splits, args.train_split) if row[1] in base]
    if empty := [names[label] for label in sorted(base - {label for _, label in rows})]:
        raise DecoopError(
            f"{dataset.title} has no {args.train_split} image of the base class(es) {listing(empty)}. Add some, or "
            "choose the base classes with DATASET.BASE_CLASSES."
        )
    train = dataset.items(rows, cfg.DATASET.NUM_SHOTS, cfg.SEED)
    digests = torch.from_numpy(image_digests(experiment.inputs(train)))
    experiment.loaded = Provenance(base_labels=sorted(base), shots={"images": dataset.names_of(train)}, digests=digests)
    experiment.check_for_leaks()  # as a run on the file would
    items = [*train, *dataset.test]
    features, labels = experiment.encode(items).numpy(), np.array([item.label for item in items])
    splits = features[: len(train)], labels[: len(train)], features[len(train) :], labels[len(train) :]
    template = typed.get("DATASET.TEMPLATE") or dataset.template
    base_labels = np.array(sorted(base)) if len(base) < len(names) else None  # with all, a run may choose any
    Embeddings(experiment.clip.name, template, names, *splits, base_labels).save(args.output)
    log.info(f"Wrote {len(train)} training and {len(dataset.test)} test embeddings to {args.output}.")
