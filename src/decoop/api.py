"""The public names: the classifier, and what the author of a method or a dataset needs."""

from pydantic import Field

from decoop.backbone.clip import Backbone
from decoop.backbone.embedding.augmentation import Views
from decoop.backbone.towers.tuning import Layer, OwnWeights, Tokens, Top, Tower, Tuning
from decoop.classifier.estimator import Answer, OpenWorldClassifier, Unreadable
from decoop.datasets.base import Dataset, Splits
from decoop.errors import DecoopError
from decoop.inputs.classes import Classes
from decoop.methods.coop import CoOp
from decoop.training.data import TrainingData
from decoop.training.dense import Dense
from decoop.training.depths import TOWERS, check_towers
from decoop.training.gradients import Batch
from decoop.training.groups import joined
from decoop.training.method import Method, MethodOptions, Prediction, Scorer, without_detector
from decoop.training.optimizers import Group
from decoop.training.prompts import ContextOptions, Prompts
from decoop.training.recipe import COOP_RECIPE, Recipe
from decoop.training.selection import best, mistakes
from decoop.training.shots import Shots
from decoop.util.fields import tensors_in

__all__ = [
    "COOP_RECIPE",
    "TOWERS",
    "Answer",
    "Backbone",
    "Batch",
    "Classes",
    "CoOp",
    "ContextOptions",
    "Dataset",
    "DecoopError",
    "Dense",
    "Field",
    "Group",
    "Layer",
    "Method",
    "MethodOptions",
    "OpenWorldClassifier",
    "OwnWeights",
    "Prediction",
    "Prompts",
    "Recipe",
    "Scorer",
    "Shots",
    "Splits",
    "Tokens",
    "Top",
    "Tower",
    "TrainingData",
    "Tuning",
    "Unreadable",
    "Views",
    "best",
    "check_towers",
    "joined",
    "mistakes",
    "tensors_in",
    "without_detector",
]
