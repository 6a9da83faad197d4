"""Writes ONNX test folders for what exporters make of ordinary code, with onnxruntime's results.

PyTorch and tf2onnx write slices, masks and caches as long runs of arithmetic on shapes. ONNX's own tests do not.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper, parser

CONSTANTS = """<int64 s0 = {0}, int64 s1 = {1}, int64 minus = {-1}, bool yes = {1},
    float zero = {0.0}, float low = {-10000.0}, float scale = {1.5},
    int64[1] v0 = {0}, int64[1] v1 = {1}, int64[1] v2 = {2}, int64[1] v3 = {3}, int64[1] back = {-1},
    int64[2] pairs = {-1, 2}, int64[1] end = {9223372036854775807}, int64[1] before = {-9223372036854775807}>"""

# The inputs, the outputs, and the nodes.
MODELS = {
    "causal_mask_with_a_cache": (
        'float[batch, length, 4] x, float[batch, past, 4] cache, int64[batch, "past + length"] mask',
        "y, present",
        """present = Concat<axis = 1>(cache, x) shape = Shape(x) all = Shape(present)
        batch = Gather(shape, v0) length = Gather(shape, s1) total = Gather(all, s1) past = Sub(total, length)
        queries = Range(past, total, s1) keys = Range(s0, total, s1) column = Unsqueeze(queries, v1)
        ahead = Greater(keys, column) bias = Where(ahead, low, zero) asked = Concat<axis = 0>(batch, back, back)
        rank = Shape(asked) ones = ConstantOfShape<value = int64[1] {1}>(rank) free = Mul(ones, minus)
        is_free = Equal(asked, free) target = Where(is_free, ones, asked) wide = Expand(bias, target)
        kept = Cast<to = 9>(mask) rows = Unsqueeze(kept, v1) both = Where(rows, wide, low)
        turned = Transpose<perm = [0, 2, 1]>(present) scores = MatMul(x, turned) masked = Add(scores, both)
        weights = Softmax(masked) y = MatMul(weights, present)""",
    ),
    "merged_decoder": (
        "float[batch, length] x, float[batch, past] cache, bool[1] use_cache",
        "y",
        """y = If(use_cache) <then_branch = a () => (p) { p = Concat<axis = 1>(cache, x) },
            else_branch = b () => (q) { q = Identity(x) }>""",
    ),
    "pad_to_a_multiple": (
        "float[batch, 2, length] x",
        "y",
        """shape = Shape(x) length = Gather(shape, v2) negative = Neg(length) rest = Mod(negative, v3)
        given = Concat<axis = 0>(v0, rest) count = Shape(given) six = Mul(v2, v3) missing = Sub(six, count)
        zeros = ConstantOfShape<value = int64[1] {0}>(missing) all = Concat<axis = 0>(given, zeros)
        rows = Reshape(all, pairs) reversed = Slice(rows, back, before, v0, back) sides = Transpose(reversed)
        pads = Reshape(sides, back) padded = Pad(x, pads) target = Concat<axis = 0>(v0, v0, back, v3)
        y = Reshape(padded, target)""",
    ),
    "squeeze_if_one": (
        "float[batch, length] x",
        "y",
        """shape = Shape(x) batch = Gather(shape, v0) is_one = Equal(batch, v1)
        y = If(is_one) <then_branch = a () => (p) { p = Squeeze(x, v0) },
            else_branch = b () => (q) { q = Identity(x) }>""",
    ),
    "interpolate_by_a_factor": (
        "float[batch, 2, length, past] x",
        "y",
        """shape = Shape(x) leading = Slice(shape, v0, v2) sides = Slice(shape, v2, end) floats = Cast<to = 1>(sides)
        scaled = Mul(floats, scale) floored = Floor(scaled) whole = Cast<to = 7>(floored)
        sizes = Concat<axis = 0>(leading, whole) y = Resize<mode = "linear">(x, "", "", sizes)""",
    ),
    "chunk_and_roll": (
        "float[batch, length] x",
        "y",
        """shape = Shape(x) length = Gather(shape, back) more = Add(length, v1) half = Div(more, v2)
        twice = Mul(half, v2) left = Slice(x, v0, half, back) right = Slice(x, half, twice, back) negated = Neg(right)
        turned = Concat<axis = -1>(negated, left) tail = Slice(turned, back, end, v1) head = Slice(turned, v0, back, v1)
        rolled = Concat<axis = 1>(tail, head) y = Add(rolled, x)""",
    ),
    "assignment_to_a_slice": (
        "float[length, 4] x",
        "y",
        """shape = Shape(x) length = Gather(shape, s0) all = Range(s0, length, s1) rows = Slice(all, v1, end, v0, v2)
        places = Reshape(rows, back) tuples = Unsqueeze(places, back) old = Slice(x, v1, end, v0, v2) size = Shape(old)
        new = Expand(scale, size) y = ScatterND(x, tuples, new)""",
    ),
    "positions_from_a_mask": (
        "int64[batch, length] mask, float[9, 4] table",
        "y, last",
        """counts = CumSum(mask, s1) positions = Mul(counts, mask) y = Gather(table, positions)
        shape = Shape(mask) batch = Gather(shape, s0) length = Gather(shape, s1) items = Range(s0, batch, s1)
        starts = Mul(items, length) ends = ArgMax<axis = 1, keepdims = 0>(counts) places = Add(starts, ends)
        flat = Flatten<axis = 2>(y) last = Gather(flat, places)""",
    ),
    "shapes_in_i32": (
        "float[?, ?, 4] x",
        "y",
        """wide = Shape(x) shape = Cast<to = 6>(wide) outer = Slice(shape, v0, v2)
        rows = ReduceProd(outer) depth = Slice(shape, v2, v3) narrow = Concat<axis = 0>(rows, depth)
        target = Cast<to = 7>(narrow) matrix = Reshape(x, target) turned = Transpose(matrix)
        square = MatMul(turned, matrix) product = MatMul(matrix, square)
        restored = Cast<to = 7>(shape) y = Reshape(product, restored)""",
    ),
    "scripted_loop": (
        "float[length, 4] x",
        "y",
        """shape = Shape(x) length = Gather(shape, s0) none = SequenceEmpty() first = Gather(x, s0)
        rows, state = Loop(length, yes, none, first) <body = step (int64 i, bool go, seq(float[4]) so_far, float[4] old)
            => (bool on, seq(float[4]) longer, float[4] new) {
            row = Gather(x, i) sum = Add(row, old) new = Tanh(sum) longer = SequenceInsert(so_far, new)
            on = Identity(go) }>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(rows)""",
    ),
    "outputs_that_are_given": ("float[batch] x, float[length] unused", "x, scale, shape", "shape = Shape(unused)"),
}
SIZES = [dict(zip(["batch", "length", "past"], sizes, strict=True)) for sizes in [(2, 5, 3), (1, 1, 1), (3, 6, 0)]]


def write(folder: Path, text: str, sizes: dict[str, int]) -> None:
    model = parser.parse_model(text)
    random = np.random.default_rng(sum(sizes.values()))
    sizes = sizes | {"past + length": sizes["past"] + sizes["length"], "": sizes["length"]}
    feeds = {}
    for value in model.graph.input:
        ty = value.type.tensor_type
        shape = [axis.dim_value or sizes[axis.dim_param] for axis in ty.shape.dim]
        numbers = random.normal(size=shape)
        elements = numbers if ty.elem_type == onnx.TensorProto.FLOAT else numbers > -0.5
        feeds[value.name] = elements.astype(helper.tensor_dtype_to_np_dtype(ty.elem_type))
    results = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    # Sums of f32 that cancel are only as exact as their terms.
    (folder / "data.json").write_text(json.dumps({"rtol": 1e-4, "atol": 1e-5}))
    for kind, arrays in [("input", list(feeds.values())), ("output", results)]:
        for number, array in enumerate(arrays):
            (data / f"{kind}_{number}.pb").write_bytes(numpy_helper.from_array(np.asarray(array)).SerializeToString())


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(3)
    for name, (inputs, outputs, nodes) in MODELS.items():
        text = f'<ir_version: 9, opset_import: ["": 18]> {name} ({inputs}) => ({outputs}) {CONSTANTS} {{ {nodes} }}'
        # onnxruntime does not resize an empty axis.
        for number, sizes in enumerate(SIZES[: 2 if "Resize" in nodes else 3]):
            write(Path(sys.argv[1]) / f"{name}_{number}", text, sizes)
