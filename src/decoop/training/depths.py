"""What a method that trains through both towers checks before any image is encoded."""

from collections.abc import Sequence

from decoop.backbone.towers.tuning import Tower
from decoop.errors import DecoopError
from decoop.training.data import TrainingData

TOWERS: tuple[Tower, ...] = ("image", "text")


def check_towers(data: TrainingData, option: str = "", blocks: int = 1, towers: Sequence[Tower] = TOWERS) -> None:
    """`blocks` is how many the method needs in each of `towers`, by its option of that name. Text must be CLIP's."""
    if "text" in towers and (reason := data.clip.pretrained.why_no_prompts):
        raise DecoopError(f"This trainer needs a CLIP such as ViT-B/16, and cannot use {data.clip.name}: {reason}.")
    for tower in towers:
        if blocks > (depth := data.clip.depth(tower)):
            raise DecoopError(
                f"The trainer's {option} reaches block {blocks}, but the {tower} tower of {data.clip.name} has only "
                f"{depth} blocks. Lower it."
            )
    if len(data.classes.base) < 2:
        raise DecoopError("Training through the towers needs images of at least two classes. SoftDePt works with one.")
