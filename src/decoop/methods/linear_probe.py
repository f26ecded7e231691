"""The linear probe of CLIP's paper (Radford et al., ICML 2021): logistic regression on the frozen image features.

It knows only the base classes. Zero-shot CLIP picks the group, as in DePt, and answers among the new ones.
"""

from collections.abc import Iterator, Sequence
from typing import Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.inputs.classes import Classes
from decoop.training.data import TrainingData
from decoop.training.dense import Dense
from decoop.training.groups import joined
from decoop.training.method import Method, MethodOptions, Prediction, Scorer, without_detector
from decoop.training.selection import best, mistakes

WITHHELD_EVERY = 4
MOST_ITERATIONS = 1000  # of L-BFGS, as in the paper


class LinearProbe(Method):
    probe: Dense
    template: str

    uses_template = True
    any_backbone = True

    class Options(MethodOptions):
        # Inverse strengths of the L2 penalty to choose from. The first stands if no shot can be withheld.
        cs: tuple[PositiveFloat, ...] = Field((100.0, 0.1, 1.0, 10.0, 1e3, 1e4, 1e5), min_length=1)

    @classmethod
    def fit(cls, data: TrainingData, options: Options) -> Self:
        features, labels = data.shots.features.cpu(), data.shots.labels.cpu()
        # The paper chooses on a validation set. Here that is every fourth shot, but never a class's only one.
        places = labels.argsort(stable=True).argsort()
        withheld = (places % WITHHELD_EVERY == 0) & (labels.bincount()[labels] > 1)
        c = options.cs[0]
        if withheld.any() and len(options.cs) > 1:
            untuned = data.shots.for_validation.cpu()
            probes = regressions(untuned[~withheld], labels[~withheld], options.cs)
            table = torch.stack([mistakes(probe(untuned[withheld]), labels[withheld]) for probe in probes])
            c = options.cs[best(table)]
        (probe,) = regressions(features, labels, [c])
        return cls(Dense(probe.weight.to(data.clip.device), probe.bias.to(data.clip.device)), data.template)

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        texts, num_base = clip.encode_names(self.template, classes.names), len(classes.base)

        def score(features: Tensor) -> Prediction:
            logits = clip.logit_scale * features @ texts.T
            if classes.base and classes.new:
                base, new = logits.tensor_split([num_base], dim=1)
                logits = joined(self.probe(features), new, base.amax(dim=1) - new.amax(dim=1))
            elif classes.base:
                logits = self.probe(features)
            return without_detector(logits, num_base)

        return score


def regressions(features: Tensor, labels: Tensor, cs: Sequence[float]) -> Iterator[Dense]:
    """One for each inverse strength. In float64, since float32 stops L-BFGS early under a weak penalty."""
    from sklearn.linear_model import LogisticRegression  # slow to import, and a fitted probe does not need it

    count = int(labels.max()) + 1
    for c in cs:
        if count == 1:
            yield Dense(features.new_zeros(1, features.shape[1]), features.new_zeros(1))
            continue
        fitted = LogisticRegression(C=c, max_iter=MOST_ITERATIONS).fit(features.double().numpy(), labels.numpy())
        weight, bias = torch.from_numpy(fitted.coef_).float(), torch.from_numpy(fitted.intercept_).float()
        missing = count - len(bias)  # of two classes, scikit-learn leaves out the first one's logit, which is 0
        yield Dense(F.pad(weight, (0, 0, missing, 0)), F.pad(bias, (missing, 0)))
