"""Every config key: its default, its type and range, and what it affects.

Where Dassl has a key, the name and meaning are Dassl's. A method brings further keys: TRAINER.NAME.* from its
`Options`, and those of `RECIPE_KEYS` if it has a recipe.
"""

import difflib
import enum
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_type_hints

from pydantic import AfterValidator, ConfigDict, NonNegativeInt, StrictInt, TypeAdapter, ValidationError

from decoop.config.reading import literal
from decoop.config.registry import every_method, find_method
from decoop.errors import DecoopError

if TYPE_CHECKING:
    from decoop.training.method import Method


class Affects(enum.Enum):
    NOTHING = enum.auto()  # or nothing that a run's record does not say in another way
    TRAINING = enum.auto()  # a model keeps it for good
    SETUP = enum.auto()  # a model records it, but may be scored with another value that fits
    TESTING = enum.auto()


@dataclass(frozen=True)
class Key:
    default: Any
    type: Any = None  # as pydantic takes it; by default, that of `default`
    affects: Affects = Affects.NOTHING
    omit_default: bool = False  # see `OMIT_DEFAULT`


def _where(kind: type, holds: Any, wanted: str) -> Any:
    def check(value: Any) -> Any:
        if not holds(value):
            raise ValueError(f"it must be {wanted}")
        return value

    return Annotated[kind, AfterValidator(check)]


Precision = Literal["auto", "fp32", "fp16", "amp", "bf16", "int8"]
ShotCount = _where(int, lambda count: count >= 1 or count == -1, "at least 1, or -1 for all images")
Fraction = _where(float, lambda share: 0 < share <= 1 or share == -1, "above 0 and at most 1")
Ratio = _where(float, lambda share: 0 <= share <= 1 or share == -1, "from 0 to 1")
Template = _where(str, lambda text: not text or "{}" in text, "a text with {} where the class name goes")

GENERAL = {
    "TRAINER.NAME": Key(""),
    "OUTPUT_DIR": Key(""),  # "" is output/DATASET/TRAINER/BACKBONE_SHOTSshots/seedSEED
    "RESUME": Key(""),  # an unfinished run to continue from; a run continues from its own folder without this
    "SEED": Key(1, NonNegativeInt),
    "DEVICE": Key(""),  # cpu, cuda, cuda:1 or mps; "" is the fastest there is
    "USE_CUDA": Key(True),  # False is Dassl's way to say DEVICE cpu
    "PRECISION": Key("auto", Precision),  # auto is fp16 on CUDA, and fp32 elsewhere
    "MODEL.BACKBONE.NAME": Key("ViT-B/16", str, Affects.SETUP),
    "DATASET.NAME": Key(""),
    "DATASET.ROOT": Key("data"),
    "DATASET.NUM_SHOTS": Key(16, ShotCount, Affects.TRAINING),  # training images for each base class
    "DATASET.BASE_FRACTION": Key(-1.0, Fraction, Affects.SETUP),  # -1 is the dataset's own choice, usually half
    "DATASET.BASE_SEED": Key(-1, int, Affects.SETUP),  # 0 or more draws the base classes; -1 takes the first labels
    "DATASET.BASE_CLASSES": Key([], list[StrictInt | str], Affects.SETUP),  # by name or label, in place of those two
    "DATASET.SUBSAMPLE_CLASSES": Key("all", Literal["all", "base", "new"], Affects.TESTING),
    "DATASET.BASE_RATIO": Key(-1.0, Ratio, Affects.TESTING),  # share of base images in the test set; -1 keeps all
    "TEST.SPLIT": Key("test", Literal["test", "val"], Affects.TESTING, omit_default=True),
    "TEST.VAL_SHOTS": Key(-1, ShotCount, Affects.TESTING, omit_default=True),  # validation images for each class
    "TEST.PER_CLASS_RESULT": Key(False),  # True logs each class's precision and recall
    "TEST.COMPUTE_CMAT": Key(False),  # True saves the confusion matrix as cmat.pt
    "TEST.NO_TEST": Key(False),  # True stops when the model is saved
    # The backbone decides its preprocessing. A config may repeat it here, but not change it.
    "INPUT.SIZE": Key([224, 224]),
    "INPUT.INTERPOLATION": Key("bicubic"),
    "INPUT.PIXEL_MEAN": Key([0.48145466, 0.4578275, 0.40821073]),
    "INPUT.PIXEL_STD": Key([0.26862954, 0.26130258, 0.27577711]),
    # Dassl's configs set these, and they change nothing here.
    "TEST.EVALUATOR": Key("Classification", Literal["Classification", "OPT"]),
    "VERBOSE": Key(True),
    "DATALOADER.TEST.BATCH_SIZE": Key(32),
    "DATALOADER.NUM_WORKERS": Key(4),
    "TRAIN.PRINT_FREQ": Key(10),
    "TRAIN.CHECKPOINT_FREQ": Key(0),
}
BASE_KEYS = ("DATASET.BASE_FRACTION", "DATASET.BASE_SEED", "DATASET.BASE_CLASSES")  # they choose the base classes
OPT_TUNED = "TRAINER.OPT.TUNED"  # it says how a model is scored, and nothing of the model
# The key of each field of `Recipe`.
RECIPE_KEYS = {
    "epochs": "OPTIM.MAX_EPOCH",
    "batch_size": "DATALOADER.TRAIN_X.BATCH_SIZE",
    "lr": "OPTIM.LR",
    "optimizer": "OPTIM.NAME",
    "momentum": "OPTIM.MOMENTUM",
    "nesterov": "OPTIM.SGD_NESTEROV",
    "weight_decay": "OPTIM.WEIGHT_DECAY",
    "beta1": "OPTIM.ADAM_BETA1",
    "beta2": "OPTIM.ADAM_BETA2",
    "eps": "OPTIM.ADAM_EPS",
    "schedule": "OPTIM.LR_SCHEDULER",
    "milestones": "OPTIM.STEPSIZE",
    "gamma": "OPTIM.GAMMA",
    "warmup_epochs": "OPTIM.WARMUP_EPOCH",
    "warmup_type": "OPTIM.WARMUP_TYPE",
    "warmup_constant_lr": "OPTIM.WARMUP_CONS_LR",
    "warmup_min_lr": "OPTIM.WARMUP_MIN_LR",
    "drop_last": "DATALOADER.TRAIN_X.DROP_LAST",
    "transforms": "INPUT.TRANSFORMS",
    "crop_scale": "INPUT.RRCROP_SCALE",
    "cached_views": "INPUT.CACHED_VIEWS",
}


def own_key(method: "type[Method]", field: str) -> str:
    return f"TRAINER.{method.__name__}.{field.rstrip('_')}".upper()  # lambda_ becomes LAMBDA


def tuned_key(method: "type[Method] | None") -> str | None:
    """The key by which a method names another that it goes around, if it can."""
    has_around = method and sum("fit_around" in vars(own) for own in method.__mro__) > 1  # beside that of `Method`
    return own_key(method, "tuned") if method and (has_around or not method.learns) else None


def parents_keys(method: "type[Method]") -> dict[str, str]:
    """Each key of the methods that it derives from, the nearest first, with its own key for the same option."""
    parents = (parent for parent in method.__mro__[1:] if hasattr(parent, "Options"))
    own = method_keys(method)
    pairs = ((key, own_key(method, key.rpartition(".")[2])) for parent in parents for key in method_keys(parent))
    return {
        key: own_name for key, own_name in pairs if key.startswith("TRAINER.") and own_name in own and key not in own
    }


def method_keys(method: "type[Method]") -> dict[str, Key]:
    from decoop.training.method import OMIT_DEFAULT

    keys, affects = {}, Affects.TRAINING if method.learns else Affects.SETUP
    for name, field in method.Options.model_fields.items():
        if field.is_required():
            raise DecoopError(f"The option {name} of {method.__name__} needs a default.")
        default = _plain(field.get_default(call_default_factory=True))
        keys[own_key(method, name)] = Key(default, field.rebuild_annotation(), affects, OMIT_DEFAULT in field.metadata)
    if recipe := method.recipe:
        types = get_type_hints(type(recipe), include_extras=True)
        for name, key in RECIPE_KEYS.items():
            keys[key] = Key(_plain(getattr(recipe, name)), types[name], affects, omit_default=name == "eps")
        keys[own_key(method, "prec")] = Key("auto", Precision)  # CoOp's configs say PRECISION in this way
        keys["TEST.FINAL_MODEL"] = Key("last_step", Literal["last_step", "best_val"], affects, omit_default=True)
    if affects is Affects.TRAINING:
        keys["DATASET.DESCRIPTIONS"] = Key("", str, affects, omit_default=True)  # a file of texts for the classes
    if method.uses_shots and method.learns:
        keys.setdefault(own_key(method, "adapt"), Key(False, bool, affects, omit_default=True))
    if method.uses_template:
        keys["DATASET.TEMPLATE"] = Key("", Template, affects)  # "" is the dataset's own
    return keys


def keys_of(trainers: "Iterable[str | type[Method]]") -> dict[str, Key]:
    """Those that apply to a run of these trainers. One that belongs to a Dassl checkout brings none."""
    methods = filter(None, (find_method(own) if isinstance(own, str) else own for own in trainers))
    return GENERAL | {name: key for method in methods for name, key in method_keys(method).items()}


def checked(name: str, given: Any, keys: dict[str, Key]) -> Any:
    """`given` in the key's type, or an error that says what it takes. A key not among `keys` may be another's."""
    if not (key := keys.get(name) or keys_of(every_method()).get(name)):
        near = difflib.get_close_matches(name.upper(), keys_of(every_method()), n=1, cutoff=0.7)
        hint = f"Did you mean {near[0]}?" if near else "`decoop train --no-train` lists a trainer's keys."
        raise DecoopError(f"Unknown or unsupported config key {name}. {hint}")
    adapter = TypeAdapter(key.type or type(key.default), config=ConfigDict(allow_inf_nan=False))
    try:
        return _plain(adapter.validate_python(given if isinstance(key.default, str) else literal(given)))
    except ValidationError as error:
        is_list = isinstance(key.default, list)
        example = f' Write a list as "{key.default or ["first", "second"]}".' if is_list else ""
        raise DecoopError(f"{name} cannot be {given!r}: {reason(error)}.{example}") from None


def reason(error: ValidationError) -> str:
    return error.errors()[0]["msg"].removeprefix("Value error, ").replace("Input should", "it must")


def _plain(value: Any) -> Any:
    """As it comes back from a JSON file."""
    return TypeAdapter(Any).dump_python(value, mode="json")
