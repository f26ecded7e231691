"""The methods, one to a paper."""

# Each class and its module, in the order of a table's rows.
BUILT_IN = {
    "CLIP": "zeroshot",
    "ZeroshotCLIP": "zeroshot",
    "PromptEnsemble": "zeroshot",
    "CoOp": "coop",
    "CoCoOp": "cocoop",
    "KgCoOp": "kgcoop",
    "SHIP": "ship",
    "OPT": "opt",
    "DePt": "dept",
    "DeCoOp": "decoop",
    "GMoP": "gmop",
    "MaPLe": "maple",
    "PromptSRC": "promptsrc",
    "MMA": "mma",
    "MMRLpp": "mmrlpp",
    "CLIPLoRA": "clip_lora",
    "SkipTuning": "skip_tuning",
    "LinearProbe": "linear_probe",
    "TipAdapter": "tip_adapter",
    "GDA": "gda",
    "SoftDePt": "softdept.method",
}
DEFAULT_METHOD = "SoftDePt"  # for the user's own images
