"""Writes folders for `wavefuse check`, in the layout of ONNX's own tests.

folders.py node FOLDER      the `onnx` package's node tests whose inputs and outputs are all tensors
folders.py light FOLDER     its nine light networks
"""

import json
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper


def write_tensors(folder, kind, tensors):
    data_set = folder / "test_data_set_0"
    data_set.mkdir(parents=True, exist_ok=True)
    for number, tensor in enumerate(tensors):
        stored = tensor if isinstance(tensor, onnx.TensorProto) else numpy_helper.from_array(np.asarray(tensor))
        (data_set / f"{kind}_{number}.pb").write_bytes(stored.SerializeToString())


def node(root):
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    for case in cases:
        graph = case.model.graph
        if all(value.type.HasField("tensor_type") for value in [*graph.input, *graph.output]):
            folder = root / case.name
            [(inputs, outputs)] = case.data_sets
            write_tensors(folder, "input", inputs)
            write_tensors(folder, "output", outputs)
            onnx.save(case.model, folder / "model.onnx")
            (folder / "data.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))


def light(root):
    data = Path(onnx.__file__).parent / "backend/test/data"
    for model in sorted(data.glob("light/*.onnx")):
        name = model.stem.removeprefix("light_")
        graph = onnx.load(model).graph
        [image] = [value for value in graph.input if value.name not in {t.name for t in graph.initializer}]
        shape = [dimension.dim_value for dimension in image.type.tensor_type.shape.dim]
        # The input from which the stored output was made.
        count = np.prod(shape)
        write_tensors(root / name, "input", [(np.arange(count).reshape(shape) / count).astype(np.float32)])
        write_tensors(root / name, "output", [onnx.load_tensor(data / f"light/{model.stem}_output_0.pb")])
        shutil.copy(model, root / name / "model.onnx")
        shutil.copy(data / f"real/test_{name}/data.json", root / name)


if __name__ == "__main__":
    {"node": node, "light": light}[sys.argv[1]](Path(sys.argv[2]))
