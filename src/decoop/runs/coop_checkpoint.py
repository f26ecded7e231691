"""A checkpoint of CoOp's or CoCoOp's own code, as one of our models."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from decoop.backbone.clip import Backbone, spoken
from decoop.console import log
from decoop.datasets import find_dataset
from decoop.errors import DecoopError
from decoop.methods.base import Classes, Method
from decoop.methods.cocoop import CoCoOp
from decoop.methods.coop import CoOp
from decoop.methods.dense import Dense
from decoop.runs import keys
from decoop.runs.config import Config, applies, is_setting
from decoop.runs.dassl_files import CLASS_BUFFERS, find_checkpoint, logged_config, read_state, which_checkpoint
from decoop.runs.model_file import Model
from decoop.runs.origin import Origin

MODEL_FOLDER = "prompt_learner"
LEARNED = {
    "CoOp": {"ctx"},
    "CoCoOp": {"ctx", *(f"meta_net.linear{layer}.{part}" for layer in "12" for part in ("weight", "bias"))},
}


@dataclass(frozen=True)
class CoOpCheckpoint:
    state: dict[str, Tensor]
    origin: Origin

    @classmethod
    def read(cls, path: Path, epoch: int | None) -> "CoOpCheckpoint":
        """`path` is a run folder, its prompt_learner folder, or a checkpoint in that."""
        if path.is_dir():
            path = find_checkpoint(path if path.name == MODEL_FOLDER else path / MODEL_FOLDER, epoch)
        state = {key: value.float() for key, value in read_state(path).items()}
        logged = logged_config(path.parent.parent)
        trainer = next((name for name, learned in LEARNED.items() if state.keys() == {*learned, *CLASS_BUFFERS}), None)
        if trainer is None:
            raise DecoopError(
                f"{path} is neither CoOp's nor CoCoOp's. Score it in its own checkout, with `decoop dassl`."
            )
        if state["ctx"].ndim != 2:
            raise DecoopError(f"{path} has a context for each base class (CSC), and so none for a new class.")
        if not logged and trainer == "CoOp":
            log.warning("No log.txt beside the checkpoint: set TRAINER.COOP.CLASS_TOKEN_POSITION unless it was end.")
        settings = which_checkpoint(path, logged)
        for key in filter(keys.schema().__contains__, logged):
            if is_setting(key) and applies(key, [trainer]) and key not in keys.TEST_KEYS:
                try:
                    settings[key] = keys.checked(key, logged[key])
                except DecoopError:  # a recipe that we could not have trained can still be scored
                    settings[f"HOST.{key}"] = logged[key]
        settings[f"TRAINER.{trainer.upper()}.N_CTX"] = len(state["ctx"])
        return cls(state, logged_origin(path, trainer, settings, logged))

    def model(self, cfg: Config, clip: Backbone, classnames: Sequence[str]) -> Model:
        base = self._trained_names(clip, classnames)
        state, context = self.state, self.state["ctx"][None]
        method: Method = CoOp(context, cfg.TRAINER.COOP.CLASS_TOKEN_POSITION)
        if self.origin.trainer == "CoCoOp":
            layers = (Dense(state[f"meta_net.linear{n}.weight"], state[f"meta_net.linear{n}.bias"]) for n in "12")
            method = CoCoOp(context, *layers)
        return Model(self.origin.trainer, method, Classes(base), clip.name, clip.fingerprint, self.origin.settings)

    def _trained_names(self, clip: Backbone, classnames: Sequence[str]) -> tuple[str, ...]:
        """The checkpoint has no names, but it has their word vectors. Those also identify the backbone."""
        # On a GPU, CoOp keeps them in half precision.
        vectors = clip.text.model.token_embedding.weight.half().cpu().numpy()
        vocabulary = {vector.tobytes(): token for token, vector in enumerate(vectors)}
        spelled = {clip.text.tokenize(spoken(name) + "."): name for name in classnames}
        names = []
        for suffix in self.state["token_suffix"].half().numpy():
            tokens = [vocabulary.get(vector.tobytes(), -1) for vector in suffix]
            if clip.tokenizer.eot_token_id not in tokens:
                raise DecoopError(
                    f"{self.origin.path} was not trained on {clip.name}. Name its backbone with --backbone."
                )
            words = tuple(tokens[: tokens.index(clip.tokenizer.eot_token_id)])
            names.append(spelled.get(words) or clip.tokenizer.decode(words).strip(" ."))
        return tuple(names)


def logged_origin(path: Path, trainer: str, settings: keys.Flat, logged: keys.Flat) -> Origin:
    seed, dataset = logged.get("SEED", -1), logged.get("DATASET.NAME")
    known = find_dataset(str(dataset))
    return Origin(path, trainer, settings, seed if seed >= 0 else None, known.name if known else dataset)
