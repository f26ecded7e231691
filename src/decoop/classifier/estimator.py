"""The Python API: the classifier as a scikit-learn estimator."""

from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, Tags, TargetTags, TransformerTags

from decoop.classifier.classifier import Answer as Answer
from decoop.classifier.classifier import Classifier
from decoop.classifier.classifier import Unreadable as Unreadable


class OpenWorldClassifier(Classifier, BaseEstimator):
    """Learns the classes that `fit` is given images of, and knows `new_classes` by name alone.

    Labels are strings or integers, and come back as they were given. CLIP reads each label as its class's name, unless
    `class_names` gives another: as a mapping from labels, or as a list for the labels 0, 1, and so on. `descriptions`
    maps labels to one or more texts for CLIP to read, or is a file of them. A described label that has no images is
    a new class.

    `trainer` is a method's name, its "module:Class", or the class itself. `options` are its config keys, such as
    {"OPTIM.MAX_EPOCH": 20}. `backbone` is SigLIP2-B/16 by default, or ViT-B/16 for a trainer that tunes prompts. It
    has to be stated for fitting on embeddings. `adapt` tunes the image tower on the images first, which takes minutes
    on a CPU; the classifier then takes only images, and no embeddings.
    `device` is "cpu", "cuda", "cuda:1" or "mps", and by default the fastest there is. `precision` is "fp16" by default
    on CUDA, "bf16" on a CPU that has it, and otherwise "fp32". "int8" is faster on a CPU, and changes a few labels.

    After `fit`, `classes_` holds all labels in sorted order, and `model_.labels` holds them with the new ones last.
    """

    def __sklearn_tags__(self) -> Tags:
        # `poor_score` is about scikit-learn's blobs in the plane, which are not CLIP embeddings.
        return Tags(
            "classifier", TargetTags(required=True), TransformerTags(["float32"]), ClassifierTags(poor_score=True)
        )
