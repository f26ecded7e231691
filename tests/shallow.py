"""Keys that make each method that trains through the towers quick, and fit it into the tiny CLIP's two blocks."""

_OWN = {
    "MaPLe": {"PROMPT_DEPTH": 2},
    "PromptSRC": {"PROMPT_DEPTH_TEXT": 2, "PROMPT_DEPTH_VISION": 2, "GPA_MEAN": 2},
    "MMA": {"ADAPTER_START": 2, "ADAPTER_END": 2},
    "MMRLpp": {"REP_LAYERS": "[1, 2]"},
    "CLIPLoRA": {},
    "SkipTuning": {"START_LAYER": 1},
}
SHALLOW_OPTIONS = {
    trainer: {"OPTIM.MAX_EPOCH": 3} | {f"TRAINER.{trainer.upper()}.{key}": value for key, value in own.items()}
    for trainer, own in _OWN.items()
}
SHALLOW = {trainer: [word for pair in keys.items() for word in pair] for trainer, keys in SHALLOW_OPTIONS.items()}
