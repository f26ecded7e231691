"""The OPT metrics behind Dassl's evaluator protocol."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from decoop.console import log
from decoop.evaluation.metrics import Outcomes, compute_metrics, judge
from decoop.methods.base import without_detector
from decoop.runs import hosting


class OPT:
    def __init__(self, cfg: Any, lab2cname: Mapping[int, str], num_base: int | None = None) -> None:
        """Dassl does not say which classes were trained. Without `num_base`, the host's files have to."""
        self.num_base = hosting.host_of(cfg).count_base_classes(lab2cname) if num_base is None else num_base
        self.reset()

    def reset(self) -> None:
        self.parts: list[Outcomes] = []

    @torch.no_grad()
    def process(self, output: Tensor, label: Tensor, base_score: Tensor | None = None) -> None:
        """`output` is logits [images, classes], base classes first."""
        log_probs, own_score = without_detector(output.float(), self.num_base)
        tensors = (log_probs, own_score if base_score is None else base_score, label)
        log_probs_, score, labels = (tensor.cpu().numpy() for tensor in tensors)
        self.parts.append(judge(log_probs_, score, labels, self.num_base))

    @property
    def outcomes(self) -> Outcomes:
        return Outcomes.join(self.parts)

    def evaluate(self) -> dict[str, float]:
        metrics = compute_metrics(self.outcomes)
        log_metrics(metrics)
        return metrics


def log_metrics(metrics: Mapping[str, float]) -> None:
    """In the form that CoOp's parse_test_res.py reads."""
    log.info("\n".join(["=> result", *(f"* {name}: {value:.2f}%" for name, value in metrics.items())]))
