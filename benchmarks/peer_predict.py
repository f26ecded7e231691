"""What `decoop predict` does, done by onnxruntime or OpenVINO with an exported model. It does not import torch.

Usage: peer_predict.py RUNTIME MODEL ABOUT PHOTO..., where ABOUT is the model's metadata. It prints the labels as JSON.
"""

import json
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image, ImageOps

CORES = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)
Network = Callable[[np.ndarray], np.ndarray]


def pixels(path: str, about: dict) -> np.ndarray:
    """[1, size, size, 3] bytes."""
    photo, size = ImageOps.exif_transpose(Image.open(path)).convert("RGB"), about["size"]
    if max(photo.size) > (about["longest_cropped"] or np.inf) * min(photo.size):
        photo = photo.resize((size, size))
    width, height = (size * side // min(photo.size) if about["crop"] else size for side in photo.size)
    top, left = (round((side - size) / 2) for side in (height, width))
    resized = np.asarray(photo.resize((width, height), Image.Resampling[about["filter"]]))
    return resized[None, top : top + size, left : left + size].copy()


def onnxruntime_network(model: str, size: int) -> Network:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda image: session.run(["label"], {"pixels": image})[0]


def openvino_network(model: str, size: int) -> Network:
    """In its default precision for this CPU."""
    import openvino

    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape([1, size, size, 3])
    compiled = core.compile_model(graph, "CPU", {"NUM_STREAMS": CORES, "INFERENCE_NUM_THREADS": CORES})

    own = threading.local()

    def label(image: np.ndarray) -> np.ndarray:
        request = own.request = getattr(own, "request", None) or compiled.create_infer_request()
        request.start_async(image)
        request.wait()
        return request.results["label"]

    return label


def main(runtime: str, model: str, metadata: str, photos: Sequence[str]) -> None:
    """Each core takes one photo at a time, from its file to its label."""
    about = json.loads(metadata)
    network = {"onnxruntime": onnxruntime_network, "openvino": openvino_network}[runtime](model, about["size"])
    with ThreadPoolExecutor(CORES) as pool:
        numbers = pool.map(lambda path: network(pixels(path, about))[0], photos)
        print(json.dumps([[*about["labels"], ""][number] for number in numbers]))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4:])
