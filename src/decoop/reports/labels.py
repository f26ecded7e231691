"""What tables and figures call their datasets, metrics and conditions."""

from collections.abc import Collection, Sequence

from decoop.reports.groups import Group

HEADINGS = {
    **{"accuracy": "Accuracy", "base": "Base", "new": "New", "h": "H", "base_open": "Base (open)"},
    **{"new_open": "New (open)", "auroc": "AUROC", "openworld_auc": "OpenworldAUC", "ece": "ECE"},
    **{"alpha": "α", "epsilon": "ε", "delta": "δ", "Delta": "Δ", "zero_shot_bound": "ZS bound"},
    **{"zero_shot_loss": "ZS measured", "dept_bound": "DePt bound", "dept_loss": "DePt measured"},
    **{"images": "Images", "precision": "Precision", "recall": "Recall", "f1": "F1"},
    **{"parameters": "Parameters", "train_seconds": "Training (s)", "images_per_second": "Images/s"},
    "memory_gb": "Memory (GB)",
}
PRINTED_NAMES = {
    **{"imagenet": "ImageNet", "caltech101": "Caltech101", "oxford_pets": "OxfordPets", "food101": "Food101"},
    **{"stanford_cars": "StanfordCars", "oxford_flowers": "Flowers102", "fgvc_aircraft": "FGVCAircraft"},
    **{"sun397": "SUN397", "dtd": "DTD", "eurosat": "EuroSAT", "ucf101": "UCF101", "imagenetv2": "ImageNetV2"},
    **{"imagenet_sketch": "ImageNet-Sketch", "imagenet_a": "ImageNet-A", "imagenet_r": "ImageNet-R"},
    "average": "Average",
}


def printed_name(dataset: str) -> str:
    """As papers spell it."""
    name, bracket, details = dataset.partition(" (")
    return PRINTED_NAMES.get(name, name) + bracket + details


def span(counts: Collection[int]) -> str:
    """Such as "4" or "4 to 16"."""
    return " to ".join(map(str, sorted({min(counts), max(counts)}))) if counts else ""


def shots_used(groups: Sequence[Group]) -> str:
    """The training images that a base class really had. Empty if the records do not say."""
    shots = (run.record.get("shots", {}) for group in groups for run in group.runs.values())
    return span({count for each in shots for count in each.get("counts", ())})


def other_shots_used(groups: Sequence[Group]) -> str:
    """Empty if they are as many as the groups all asked for."""
    return used if (used := shots_used(groups)) != str(groups[0].conditions.shots) else ""


def shots_label(groups: Sequence[Group]) -> str:
    """Such as "16 shots (4 used)", for groups that all asked for the same number."""
    asked, used = groups[0].conditions.phrases()["shots"], other_shots_used(groups)
    return f"{asked} ({used} used)" if used else asked


def shared_conditions(groups: Sequence[Group]) -> str:
    """For a title."""
    phrases = [group.conditions.phrases() for group in groups]
    shared = {name: text for name, text in phrases[0].items() if all(other.get(name) == text for other in phrases)}
    return ", ".join(shots_label(groups) if name == "shots" else text for name, text in shared.items())
