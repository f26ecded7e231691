"""The public names: the classifier, and what the author of a method or a dataset needs."""

from pydantic import Field

from decoop.backbone.clip import Backbone
from decoop.classifier.estimator import Answer, OpenWorldClassifier, Unreadable
from decoop.datasets.base import Dataset, Splits
from decoop.errors import DecoopError
from decoop.inputs.classes import Classes
from decoop.methods.coop import CoOp
from decoop.training.data import TrainingData
from decoop.training.gradients import Batch
from decoop.training.method import Method, MethodOptions, Prediction, Scorer, without_detector
from decoop.training.prompts import ContextOptions, Prompts
from decoop.training.recipe import Recipe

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
