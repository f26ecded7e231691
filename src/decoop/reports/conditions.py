"""What the rows of one table have in common."""

from typing import Any, NamedTuple

from decoop.evaluation.records import Record

CONDITION_KEYS = {
    "backbone": "MODEL.BACKBONE.NAME",
    "shots": "DATASET.NUM_SHOTS",
    "split": "TEST.SPLIT",
    "val_shots": "TEST.VAL_SHOTS",
    "base_ratio": "DATASET.BASE_RATIO",
    "base_fraction": "DATASET.BASE_FRACTION",
    "base_seed": "DATASET.BASE_SEED",
    "base_classes": "DATASET.BASE_CLASSES",
    "trained_on": "TRAINED_ON",
    "device": "MEASURED_ON",
}


class Conditions(NamedTuple):
    backbone: str
    shots: int | None  # as asked for; a class may have had fewer images
    split: str = "test"
    val_shots: int = -1
    protocol: str = "OPT"
    base_ratio: float = -1.0
    base_fraction: float = -1.0
    base_seed: int = -1
    base_classes: tuple[Any, ...] = ()
    trained_on: str = ""
    device: str = ""  # it counts only in the table of costs

    @classmethod
    def of(cls, record: Record) -> "Conditions":
        settings = record["settings"]
        values = {name: settings[key] for name, key in CONDITION_KEYS.items() if key in settings}
        values["base_classes"] = tuple(values.get("base_classes", ()))
        return cls(shots=values.pop("shots", None), **values, protocol=record["protocol"])

    def phrases(self) -> dict[str, str]:
        """By condition, without those that are as usual."""
        shots = {None: "unknown shots", -1: "all shots", 1: "1 shot"}.get(self.shots, f"{self.shots} shots")
        return {"backbone": self.backbone, "shots": shots} | {
            name: f"{name.replace('_', ' ')} {', '.join(map(str, value)) if isinstance(value, tuple) else value}"
            for name, value in self._asdict().items()
            if name == "protocol" or value != self._field_defaults.get(name, value)
        }

    def __str__(self) -> str:
        return ", ".join(self.phrases().values())
