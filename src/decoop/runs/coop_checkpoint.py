"""A checkpoint of CoOp's or CoCoOp's own code, or of a trainer that learns the same tensors, as one of our models."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.wording import spoken
from decoop.config.config import Config
from decoop.config.keys import Affects, checked, keys_of
from decoop.config.reading import Flat
from decoop.errors import DecoopError
from decoop.inputs.classes import Classes
from decoop.methods.cocoop import CoCoOp
from decoop.methods.coop import CoOp
from decoop.model.model import Model
from decoop.runs import dassl_files
from decoop.runs.experiment import Experiment
from decoop.runs.host import Host
from decoop.training.dense import Dense
from decoop.training.method import Method
from decoop.util.console import log

MODEL_FOLDER = "prompt_learner"
POSITION = "TRAINER.COOP.CLASS_TOKEN_POSITION"
LEARNED = {
    "CoOp": {"ctx"},
    "CoCoOp": {"ctx", *(f"meta_net.linear{layer}.{part}" for layer in "12" for part in ("weight", "bias"))},
}


def read_checkpoint(cfg: Config, host: Host, path: Path, epoch: int | None) -> tuple[Experiment, Model]:
    """`path` is a run folder, its prompt_learner folder, or a checkpoint in that."""
    if path.is_dir():
        path = dassl_files.find_checkpoint(path if path.name == MODEL_FOLDER else path / MODEL_FOLDER, epoch)
    state = {key: value.float() for key, value in dassl_files.read_state(path).items()}
    logged = dassl_files.logged_config(path.parent.parent)
    kind = next((name for name, own in LEARNED.items() if state.keys() == {*own, *dassl_files.CLASS_BUFFERS}), None)
    if kind is None:
        raise DecoopError(f"{path} is neither CoOp's nor CoCoOp's. Score it in its own checkout, with `decoop dassl`.")
    if state["ctx"].ndim != 2:
        raise DecoopError(f"{path} has a context for each base class (CSC), and so none for a new class.")
    if not logged and kind == "CoOp":
        log.warning(f"No log.txt beside the checkpoint: set {POSITION} unless it was end.")
    trainer = kind if (name := logged.get("TRAINER.NAME", kind)) == kind else dassl_files.host_title(name)
    settings = dassl_files.which_checkpoint(path, logged) | _settings(logged, kind)
    settings[f"TRAINER.{kind.upper()}.N_CTX"] = len(state["ctx"])
    provenance = dassl_files.logged_provenance(logged)
    experiment = Experiment(cfg.for_model(path, trainer, settings, provenance.seed), host.dataset)
    clip, context = experiment.clip, state["ctx"][None]
    method: Method = CoOp(context, (experiment.cfg.values | settings).get(POSITION, "end"))
    if kind == "CoCoOp":
        layers = (Dense(state[f"meta_net.linear{n}.weight"], state[f"meta_net.linear{n}.bias"]) for n in "12")
        method = CoCoOp(context, *layers)
    classes = Classes(_trained_names(path, state["token_suffix"], clip, experiment.dataset.classnames))
    return experiment, Model(trainer, method, classes, clip.name, clip.fingerprint, settings, provenance)


def _settings(logged: Flat, kind: str) -> Flat:
    settings, keys = {}, keys_of([kind])
    for key in sorted(logged.keys() & keys.keys()):
        if keys[key].affects in (Affects.TRAINING, Affects.SETUP):
            try:
                settings[key] = checked(key, logged[key], keys)
            except DecoopError:  # a recipe that we could not have trained can still be scored
                settings[f"HOST.{key}"] = logged[key]
    return settings


def _trained_names(path: Path, suffixes: Tensor, clip: Backbone, classnames: Sequence[str]) -> tuple[str, ...]:
    """The checkpoint has no names, but it has their word vectors. Those also identify the backbone."""
    # On a GPU, CoOp keeps them in half precision.
    vectors = clip.text.word_vectors().half().numpy()
    vocabulary = {vector.tobytes(): token for token, vector in enumerate(vectors)}
    spelled = {clip.text.tokenize(spoken(name) + "."): name for name in classnames}
    names = []
    for suffix in suffixes.half().numpy():
        tokens = [vocabulary.get(vector.tobytes(), -1) for vector in suffix]
        if clip.tokenizer.eot_token_id not in tokens:
            raise DecoopError(f"{path} was not trained on {clip.name}. Name its backbone with --backbone.")
        words = tuple(tokens[: tokens.index(clip.tokenizer.eot_token_id)])
        names.append(spelled.get(words) or clip.tokenizer.decode(words).strip(" ."))
    return tuple(names)
