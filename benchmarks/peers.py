"""`decoop predict` beside onnxruntime and OpenVINO on a CPU, as whole processes on real photos.

It needs `pip install openvino nncf`, whose telemetry `opt_in_out --opt_out` turns off.
"""

import argparse
import csv
import json
import random
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nncf
import onnx
import openvino
import openvino.passes
from measuring import decoop, hardware, process
from peer_predict import pixels

PEER = Path(__file__).with_name("peer_predict.py")
CALIBRATION_PHOTOS = 32


@dataclass(frozen=True)
class Contest:
    folder: Path  # of one backbone's model, in each runtime's form

    def prepare(self, backbone: str, classes: list[str], calibration: list[Path]) -> None:
        if (self.folder / "int8.xml").exists():
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        model, exported = self.folder / "model", self.folder / "model.onnx"
        if not exported.exists():
            decoop("fit", "--new", *classes, "--backbone", backbone, "--device", "cpu", "-o", model)
            decoop("export", model, "-o", exported)
        about = next(entry.value for entry in onnx.load(exported).metadata_props if entry.key == "decoop")
        (self.folder / "about.json").write_text(about)
        graph = openvino.Core().read_model(exported)
        images = [pixels(str(path), json.loads(about)) for path in calibration]
        graph.reshape(list(images[0].shape))
        passes = openvino.passes.Manager()
        passes.register_pass(openvino.passes.ConstantFolding())  # or CLIP's attention would stay in float32
        passes.run_passes(graph)
        scorer = nncf.Scope(names=_after(graph.output("embedding").node.input_value(0).node), validate=False)
        quantised = nncf.quantize(
            graph,
            nncf.Dataset(images),
            subset_size=len(images),
            model_type=nncf.ModelType.TRANSFORMER,
            ignored_scope=scorer,
        )
        openvino.save_model(quantised, self.folder / "int8.xml", compress_to_fp16=False)

    def ours(self, photos: list[Path], *options: str) -> tuple[float, float, list[str]]:
        """Seconds, peak memory and labels."""
        flags = "--device", "cpu", "--no-cache", "--format", "csv", *options
        elapsed, memory, output = decoop("predict", self.folder / "model", *photos, *flags)
        return elapsed, memory, [row["label"] for row in csv.DictReader(output.splitlines())]

    def peer(self, photos: list[Path], runtime: str, file: str) -> tuple[float, float, list[str]]:
        about = (self.folder / "about.json").read_text()
        elapsed, memory, output = process(PEER, runtime, self.folder / file, about, *photos)
        return elapsed, memory, json.loads(output)

    def run(self, photos: list[Path], rounds: int) -> None:
        """The programs take turns, so that a slow minute of the machine falls on all alike."""
        for file in self.folder.iterdir():  # into the system's cache, as the next line does for our weights
            file.read_bytes()
        exact = self.ours(photos, "--precision", "fp32")[2]
        programs = {
            "decoop": self.ours,
            "OpenVINO": lambda some: self.peer(some, "openvino", "model.onnx"),
            "decoop, int8": lambda some: self.ours(some, "--precision", "int8"),
            "OpenVINO, int8": lambda some: self.peer(some, "openvino", "int8.xml"),
            "onnxruntime": lambda some: self.peer(some, "onnxruntime", "model.onnx"),
        }
        turns = [{name: (run(photos), run(photos[:1])) for name, run in programs.items()} for _ in range(rounds)]
        print("| Program | Photos a second | Seconds for one | Further photos a second | Labels as in float32 | GB |")
        print("|---|---|---|---|---|---|")
        for name in programs:
            whole, one = (statistics.median(turn[name][part][0] for turn in turns) for part in (0, 1))
            _, memory, labels = turns[0][name][0]
            same = sum(label == wanted for label, wanted in zip(labels, exact, strict=True))
            speed = f"{len(photos) / whole:.1f} | {one:.2f} | {(len(photos) - 1) / (whole - one):.1f}"
            print(f"| {name} | {speed} | {same} of {len(photos)} | {memory:.1f} |", flush=True)


def _after(node: Any) -> list[str]:
    """The names of all the operators that depend on this one."""
    found, waiting = set(), [node]
    while waiting:
        readers = [reader.get_node() for output in waiting.pop().outputs() for reader in output.get_target_inputs()]
        waiting += [reader for reader in readers if reader.friendly_name not in found]
        found |= {reader.friendly_name for reader in readers}
    return sorted(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEGs for each class")
    parser.add_argument("work", type=Path, help="keeps the models")
    parser.add_argument("--backbones", nargs="+", default=["SigLIP2-B/16", "ViT-B/16"])
    parser.add_argument("--count", type=int, default=256, help="photos to time; 0 only makes the models")
    parser.add_argument("--rounds", type=int, default=3, help="the times are their medians")
    args = parser.parse_args()
    paths = random.Random(0).sample(every := sorted(args.photos.glob("*/*.jpg")), len(every))
    for backbone in args.backbones:
        contest = Contest(args.work / backbone.replace("/", ""))
        contest.prepare(backbone, sorted({path.parent.name for path in paths}), paths[-CALIBRATION_PHOTOS:])
        if args.count:
            print(f"\n{backbone}, on {hardware()}, OpenVINO {openvino.__version__}\n")
            contest.run(sorted(paths[: args.count]), args.rounds)


if __name__ == "__main__":
    main()
