"""Writes ONNX test folders for the layers, with seeded attributes and shapes and onnxruntime's results.

ONNX's own tests have one small shape for each attribute. These combine attributes, and every other one
leaves the batch and the spatial sizes symbolic.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
VARIANTS = 12


@dataclass
class Case:
    """One node. Its first input is the model's, with these axes free; the others are initializers."""

    operator: str
    inputs: list[Array | None]
    attributes: dict[str, Any]
    free_axes: list[int]
    outputs: int = 1


class Draw(Random):
    def floats(self, *shape: int) -> Array:
        return np.random.default_rng(self.getrandbits(32)).uniform(-1, 1, shape).astype(np.float32)

    def ints(self, low: int, high: int, count: int) -> list[int]:
        return [self.randint(low, high) for _ in range(count)]

    def image(self, channels: int, rank: int) -> Array:
        return self.floats(self.randint(1, 2), channels, *self.ints(7, 12, rank))

    def window(self, rank: int) -> dict[str, Any]:
        sizes = self.ints(1, 4, rank)
        window: dict[str, Any] = {"kernel_shape": sizes, "strides": self.ints(1, 3, rank)}
        if self.random() < 0.25 and all(stride <= size for stride, size in zip(window["strides"], sizes, strict=True)):
            return window | {"auto_pad": self.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
        pads = [self.randint(0, size // 2) for size in sizes * 2]
        return window | {"pads": pads, "dilations": self.ints(1, 2, rank)}


def spatial(rank: int) -> list[int]:
    return [0, *range(2, 2 + rank)]


def convolution(draw: Draw, operator: str) -> Case:
    rank, (groups, depth, filters) = draw.randint(1, 3), draw.ints(1, 3, 3)
    attributes = draw.window(rank) | {"group": groups}
    leading = (groups * filters, depth) if operator == "Conv" else (groups * depth, filters)
    if operator == "ConvTranspose" and "pads" in attributes:
        attributes["output_padding"] = [draw.randrange(stride) for stride in attributes["strides"]]
    weight, bias = draw.floats(*leading, *attributes["kernel_shape"]), draw.floats(groups * filters)
    return Case(operator, [draw.image(groups * depth, rank), weight, bias], attributes, spatial(rank))


def pool(draw: Draw, operator: str) -> Case:
    rank = draw.randint(1, 3)
    attributes = draw.window(rank)
    attributes["ceil_mode"] = draw.randint(0, int("pads" in attributes))
    name = {"MaxPool": "storage_order", "AveragePool": "count_include_pad", "LpPool": "p"}[operator]
    attributes[name] = draw.randint(1, 3) if name == "p" else draw.randint(0, 1)
    # ONNX and onnxruntime disagree on these three together, so they are refused if a window hangs over.
    if name == "count_include_pad" and attributes["ceil_mode"] and max(attributes.get("dilations", [1])) > 1:
        attributes[name] = 0
    return Case(operator, [draw.image(2, rank)], attributes, spatial(rank), 1 + (operator == "MaxPool"))


def resize(draw: Draw, operator: str) -> Case:
    x, mode = draw.image(2, 2), draw.choice(["nearest", "linear", "cubic"])
    alignments = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    attributes: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": draw.choice(alignments)}
    if mode == "nearest":
        attributes["nearest_mode"] = draw.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
    else:
        attributes["antialias"] = draw.randint(0, 1)
        attributes["exclude_outside"] = draw.randint(0, 1) if mode == "cubic" else attributes["antialias"]
    # onnxruntime finds the nearest element in f32, which is exact only for powers of two.
    if mode == "nearest" or draw.random() < 0.5:
        scales = np.array([1, 1, *draw.choices([0.25, 0.5, 2, 4], k=2)], np.float32)
        return Case(operator, [x, None, scales], attributes, spatial(2))
    return Case(operator, [x, None, None, np.array(draw.ints(2, 20, 2))], attributes | {"axes": [2, 3]}, spatial(2))


def pad(draw: Draw, operator: str) -> Case:
    amounts, mode = np.array(draw.ints(-1, 4, 4)), draw.choice(["constant", "reflect", "edge", "wrap"])
    inputs = [draw.image(2, 2), amounts, draw.floats(), np.array([-1, 2])]
    return Case(operator, [*inputs], {"mode": mode}, spatial(2))


def recurrence(draw: Draw, operator: str) -> Case:
    direction, (steps, batch, width, hidden) = draw.choice(["forward", "reverse", "bidirectional"]), draw.ints(2, 5, 4)
    sides, gates = 1 + (direction == "bidirectional"), {"RNN": 1, "GRU": 3, "LSTM": 4}[operator] * hidden
    shapes = [(steps, batch, width), (sides, gates, width), (sides, gates, hidden), (sides, 2 * gates)]
    inputs: list[Array | None] = [draw.floats(*shape) for shape in shapes]
    inputs += [np.array(draw.ints(1, steps, batch), np.int32), draw.floats(sides, batch, hidden)]
    attributes = {"direction": direction, "hidden_size": hidden, "clip": draw.choice([0.5, 100.0])}
    if operator == "LSTM":
        inputs += [draw.floats(sides, batch, hidden), draw.floats(sides, 3 * hidden)]
    if operator != "RNN":
        attributes["input_forget" if operator == "LSTM" else "linear_before_reset"] = draw.randint(0, 1)
    return Case(operator, inputs, attributes, [], 2 + (operator == "LSTM"))


def grid_sample(draw: Draw, operator: str) -> Case:
    x, mode = draw.image(2, 2), draw.choice(["nearest", "linear", "cubic"])
    padding = draw.choice(["zeros", "reflection"] + ["border"] * (mode != "cubic"))
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": draw.randint(0, 1)}
    return Case(operator, [x, 2 * draw.floats(len(x), 3, 5, 2)], attributes, [2, 3])


def fourier(draw: Draw, operator: str) -> Case:
    length, parts = draw.choice([7, 67, 100, 128, 400]), draw.randint(1, 2)
    attributes = {"inverse": draw.randint(0, 1)} if parts == 2 else {"onesided": draw.randint(0, 1)}
    return Case(operator, [draw.floats(2, length, parts).astype(np.float64)], attributes, [0])


def einsum(draw: Draw, operator: str) -> Case:
    equation = draw.choice(["bhqd,bhkd->bqhk", "bij,jk,lk->lbi", "bij,ji->b", "bii,k->kb", "bi,bi,bj->j", "b,k->kb"])
    extents = {letter: draw.randint(2, 5) for letter in equation}
    terms = equation.split("->")[0].split(",")
    inputs: list[Array | None] = [draw.floats(*[extents[letter] for letter in term]) for term in terms]
    return Case(operator, inputs, {"equation": equation}, [0])


MAKERS: dict[str, Callable[[Draw, str], Case]] = {
    **dict.fromkeys(["Conv", "ConvTranspose"], convolution),
    **dict.fromkeys(["MaxPool", "AveragePool", "LpPool"], pool),
    **dict.fromkeys(["RNN", "GRU", "LSTM"], recurrence),
    "Resize": resize,
    "Pad": pad,
    "GridSample": grid_sample,
    "DFT": fourier,
    "Einsum": einsum,
}


def write(folder: Path, case: Case, is_symbolic: bool) -> None:
    names = ["" if array is None else f"x{number}" for number, array in enumerate(case.inputs)]
    x, *stored = [numpy_helper.from_array(a, name) for a, name in zip(case.inputs, names, strict=True) if a is not None]
    shape = [f"n{axis}" if is_symbolic and axis in case.free_axes else n for axis, n in enumerate(x.dims)]
    outputs = [f"y{number}" for number in range(case.outputs)]
    graph = helper.make_graph(
        [helper.make_node(case.operator, names, outputs, **case.attributes)],
        folder.name,
        [helper.make_tensor_value_info(x.name, x.data_type, shape)],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        stored,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9).SerializeToString()
    results = onnxruntime.InferenceSession(model).run(None, {x.name: case.inputs[0]})
    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model)
    # Sums of f32 that cancel are only as exact as their terms.
    (folder / "data.json").write_text(json.dumps({"rtol": 1e-4, "atol": 1e-5}))
    (data / "input_0.pb").write_bytes(x.SerializeToString())
    for number, result in enumerate(results):
        (data / f"output_{number}.pb").write_bytes(numpy_helper.from_array(np.asarray(result)).SerializeToString())


if __name__ == "__main__":
    for name, make in MAKERS.items():
        for variant in range(VARIANTS):
            write(Path(sys.argv[1]) / f"{name}_{variant}", make(Draw(f"{name}{variant}"), name), variant % 2 == 1)
