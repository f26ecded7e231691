"""The public names: the classifier, and what the author of a method or a dataset needs."""

from pydantic import Field

from decoop.backbone.clip import Backbone
from decoop.classes import Classes
from decoop.classifier import Answer, OpenWorldClassifier, Unreadable
from decoop.datasets.base import Dataset, Splits
from decoop.errors import DecoopError
from decoop.methods.base import Method, MethodOptions, Prediction, Scorer, without_detector
from decoop.methods.coop import CoOp
from decoop.methods.gradients import Batch
from decoop.methods.prompts import ContextOptions, Prompts
from decoop.methods.recipe import Recipe
from decoop.methods.training import TrainingData

__all__ = [
    "Answer",
    "Backbone",
    "Batch",
    "Classes",
    "CoOp",
    "ContextOptions",
    "Dataset",
    "DecoopError",
    "Field",
    "Method",
    "MethodOptions",
    "OpenWorldClassifier",
    "Prediction",
    "Prompts",
    "Recipe",
    "Scorer",
    "Splits",
    "TrainingData",
    "Unreadable",
    "without_detector",
]
