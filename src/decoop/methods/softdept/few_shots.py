"""One shot a class leaves nothing to rehearse on, but it does show how far the names can be trusted."""

from dataclasses import replace

import torch

from decoop.methods.softdept.evidence import Terms
from decoop.methods.softdept.method import SoftDePt
from decoop.training.data import TrainingData

USUAL_MISS = 0.15  # the probability that good names give to other classes than a shot's own
USUAL_CLASSES = 2  # how many classes that counts for
SHIFT = {"name": -0.9, "shots_look": 65.0}  # of the terms' weights, for each unit by which the names miss more


def trusting_names_as_shown(method: SoftDePt, data: TrainingData) -> SoftDePt:
    """Moves weight from the names to the looks. The move fades quickly with more shots, where rehearsal makes it."""
    base, named = method.base.cpu(), data.named
    texts = data.clip.encode_names(data.template, data.classes.names).float().cpu()
    means = data.clip.logit_scale * base.means
    totals = torch.cat([(part @ texts.T).logsumexp(dim=1) for part in means.split(256)])
    own = ((means * texts[: len(means)]).sum(dim=1) - totals).exp()[named]  # each class's probability for its mean
    doubt = float((1 - own - USUAL_MISS).sum().clamp(min=0)) / (len(own) + USUAL_CLASSES)
    shift = torch.tensor([SHIFT.get(term, 0.0) for term in Terms._fields])
    return replace(method, weights=method.weights + doubt / float(base.counts.max()) ** 2 * shift)
