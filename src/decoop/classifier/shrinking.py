"""Storing an exported image tower's weights in a byte each. The file still computes in float32."""

from typing import Any

import numpy as np


def shrink(graph: Any, last_output: str) -> None:
    """Changes the linear layers up to `last_output` of an ONNX graph. Those after it score, and are left exact.

    A runtime multiplies each weight by its step once, on loading. `DequantizeLinear` would do so for every batch,
    or make it round the activations too.
    """
    from onnx import TensorProto, helper, numpy_helper

    tensors, restoring = {tensor.name: tensor for tensor in graph.initializer}, []
    for name, inputs_axis in _weights(graph, last_output).items():
        if name in tensors and len(tensors[name].dims) > 1:
            weight = numpy_helper.to_array(tensors[name])
            steps = np.abs(weight).max(axis=inputs_axis, keepdims=True).clip(min=1e-12) / 127
            tensors[name].CopyFrom(numpy_helper.from_array(np.round(weight / steps).astype(np.int8), f"{name}.bytes"))
            graph.initializer.append(numpy_helper.from_array(steps, f"{name}.steps"))
            restoring += [
                helper.make_node("Cast", [f"{name}.bytes"], [f"{name}.floats"], to=TensorProto.FLOAT),
                helper.make_node("Mul", [f"{name}.floats", f"{name}.steps"], [name]),
            ]
    for position, node in enumerate(restoring):
        graph.node.insert(position, node)


def _weights(graph: Any, last_output: str) -> dict[str, int | tuple[int, ...]]:
    """What may be the weight of a product, and the axes that the product sums over."""
    axes: dict[str, int | tuple[int, ...]] = {}
    for node in graph.node:
        if node.op_type in ("MatMul", "Gemm"):
            is_transposed = any(attribute.name == "transB" and attribute.i for attribute in node.attribute)
            axes[node.input[1]] = -1 if is_transposed else -2
        elif node.op_type == "Conv":
            axes[node.input[1]] = (1, 2, 3)
        elif node.op_type == "Split":  # CLIP keeps its queries', keys' and values' weights in one [outputs, inputs]
            axes[node.input[0]] = -1
        if last_output in node.output:
            break
    return axes
