"""The OPT evaluator as a trainer: it scores another trainer's model on base and new classes together."""

from decoop.evaluation.records import Record
from decoop.methods.base import Prediction
from decoop.trainers.wrapper import Wrapper


class OPT(Wrapper):
    name = "OPT"

    def _title(self) -> str:
        return f"OPT ({self._tuned_title()})"

    def _predict(self) -> tuple[Prediction, Record]:
        return (self._host_prediction(), {}) if self.host.tuned else super()._predict()
