"""Dassl's trainer protocol, for any method and for DePt and OPT around it."""

from pathlib import Path

from decoop.config.config import Config
from decoop.errors import DecoopError
from decoop.runs.host import Host
from decoop.runs.run import Run


class Trainer:
    """`train()`, or `load_model()` and `test()`. The config names the method."""

    def __init__(self, cfg: Config, host: Host | None = None) -> None:
        self.cfg, self.run = cfg, Run(cfg, host)
        self.metrics: dict[str, float] | None = None

    def train(self) -> None:
        self.metrics = self.run.execute(with_test=not self.cfg.TEST.NO_TEST)

    def load_model(self, directory: str | Path, epoch: int | None = None) -> None:
        """As in Dassl, `directory` may be empty: `test` refuses if there should have been a model."""
        self.run, self.metrics = Run(self.cfg, self.run.host, directory, epoch), None

    def test(self) -> float:
        """The accuracy, in percent."""
        if not (self.metrics or self.run.is_trained) and (self.cfg.lacks_a_model or self.cfg.uses_shots):
            raise DecoopError(f"{self.cfg.trainers[0]} has no model to test. Give a run's folder as --model-dir.")
        self.metrics = self.metrics or self.run.execute()
        assert self.metrics
        return self.metrics["accuracy"]
