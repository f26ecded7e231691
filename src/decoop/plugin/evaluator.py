"""The OPT metrics behind Dassl's evaluator protocol, for a checkout's own trainer."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from decoop.errors import DecoopError
from decoop.evaluation.metrics import Outcomes, compute_metrics, judge
from decoop.plugin.choices import chosen_keys, host_flags
from decoop.runs.class_results import report_classes
from decoop.runs.dassl_files import count_trained_classes, logged_config
from decoop.runs.run import log_metrics
from decoop.training.method import without_detector


class OPT:
    def __init__(self, cfg: Any, lab2cname: Mapping[int, str]) -> None:
        """Dassl does not say which classes were trained, so the files have to show that it was the first half."""
        self.cfg, self.names = cfg, [name for _, name in sorted(lab2cname.items())]
        self.num_base = math.ceil(len(lab2cname) / 2)
        if reason := self._doubt(cfg, len(lab2cname)):
            raise DecoopError(
                f"TEST.EVALUATOR OPT cannot tell base from new: {reason}. Train with DATASET.SUBSAMPLE_CLASSES base, "
                f"then test with --eval-only on all; or use --trainer OPT TRAINER.OPT.TUNED {cfg.TRAINER.NAME}."
            )
        self.reset()

    def reset(self) -> None:
        self.parts: list[Outcomes] = []

    @torch.no_grad()
    def process(self, output: Tensor, label: Tensor) -> None:
        """`output` is logits [images, classes], base classes first."""
        log_probs, base_score = without_detector(output.float().cpu(), self.num_base)
        self.parts.append(judge(log_probs.numpy(), base_score.numpy(), label.cpu().numpy(), self.num_base))

    def evaluate(self) -> dict[str, float]:
        metrics = log_metrics(compute_metrics(outcomes := Outcomes.join(self.parts)))
        report_classes(self.cfg, outcomes, self.names, Path(self.cfg.OUTPUT_DIR))
        return metrics

    def _doubt(self, cfg: Any, num_classes: int) -> str | None:
        flags, options = host_flags(), cfg.DATASET
        if options.SUBSAMPLE_CLASSES != "all":
            return f"this run sees only the {options.SUBSAMPLE_CLASSES} classes"
        if any(key.startswith("DATASET.BASE_") for layer in chosen_keys(cfg) for key in layer):
            return "the checkout's trainer does not follow the DATASET.BASE_* keys"
        if not flags.eval_only:
            return "this run trains on every class"
        if flags.model_dir:
            trained_on = logged_config(Path(flags.model_dir)).get("DATASET.NAME", options.NAME)
            count = count_trained_classes(Path(flags.model_dir), flags.load_epoch, num_classes)
            if trained_on != options.NAME or count != self.num_base:
                return f"{flags.model_dir} was trained on {count} classes of {trained_on}, not on the first half"
        return None
