"""The workloads, at sizes that fill the 304 compute units of a gfx942, each with the configurations of Triton."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import kernels
import numpy as np
from ml_dtypes import bfloat16
from sides import Array, Launch

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parents[1] / "lang-examples"
Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Workload:
    """A .wf file with its sizes, its tensors, its right outputs, and the ways in which Triton is tried."""

    model: Path
    sizes: Mapping[str, int]
    inputs: Shapes
    outputs: Shapes
    exact: Callable[..., Sequence[Array]]
    launches: Sequence[Launch]
    # An output's item, which is its part at one place of its first axis, needs the same item of each input but these.
    shared_inputs: Collection[str] = ()
    dtype: type = bfloat16


def exact_softmax(x: Array) -> Array:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def gemm(rows: int, columns: int, depth: int) -> Workload:
    # The height, width and step of a tile, its waves, and the stages of its pipeline.
    configurations = [
        (128, 64, 32, 4, 2),
        (128, 128, 32, 4, 2),
        (128, 128, 64, 4, 1),
        (128, 128, 64, 4, 2),
        (128, 128, 64, 8, 2),
        (256, 128, 32, 8, 2),
        (256, 128, 64, 8, 2),
        (256, 256, 64, 8, 2),
    ]
    sizes = {"columns": columns, "depth": depth}
    return Workload(
        HERE / "gemm.wf",
        {"m": rows, "n": columns, "k": depth},
        {"a": (rows, depth), "b": (depth, columns)},
        {"output": (rows, columns)},
        lambda a, b: [a @ b],
        [
            Launch(
                kernels.gemm,
                (rows // high, columns // wide),
                sizes,
                {"height": high, "width": wide, "step": step},
                *rest,
            )
            for high, wide, step, *rest in configurations
        ],
        shared_inputs=["b"],
        dtype=np.float16,
    )


def gemv(columns: int, depth: int) -> Workload:
    # The rows of the weight and the terms that a workgroup takes in a step, its waves, and its stages.
    configurations = [
        (1, depth, 4, 1),
        (4, 512, 4, 1),
        (4, 512, 4, 2),
        (4, 2048, 4, 2),
        (8, 512, 4, 2),
        (16, 256, 4, 2),
    ]
    return Workload(
        HERE / "gemv.wf",
        {"n": columns, "k": depth},
        {"x": (1, depth), "weight": (columns, depth)},
        {"output": (1, columns)},
        lambda x, weight: [x @ weight.T],
        [
            Launch(
                kernels.gemv,
                (columns // rows, 1),
                {"depth": depth, "stages": stages},
                {"rows": rows, "step": step},
                waves,
                stages,
            )
            for rows, step, waves, stages in configurations
        ],
        shared_inputs=["weight"],
        dtype=np.float16,
    )


def attention(batch: int, length: int) -> Workload:
    # The queries of a workgroup, the keys of a step, the waves, and the stages.
    configurations = [
        (64, 32, 4, 2),
        (128, 32, 4, 1),
        (128, 32, 4, 2),
        (128, 64, 4, 1),
        (128, 64, 4, 2),
        (256, 64, 8, 2),
    ]
    shape = (batch, 1, length, 64)
    return Workload(
        EXAMPLES / "attention.wf",
        {"batch": batch, "heads": 1, "length": length},
        dict.fromkeys("qkv", shape),
        {"output": shape},
        lambda q, k, v: [exact_softmax(q @ k.mT * 0.125) @ v],
        [
            Launch(kernels.attention, (length // rows, batch), {"length": length}, {"rows": rows, "step": step}, *rest)
            for rows, step, *rest in configurations
        ],
    )


def softmax(rows: int) -> Workload:
    return Workload(
        EXAMPLES / "softmax.wf",
        {"rows": rows},
        {"x": (rows, 32000)},
        {"output": (rows, 32000)},
        lambda x: [exact_softmax(x)],
        [Launch(kernels.softmax, (rows, 1), {"columns": 32000}, {"width": 32768}, waves) for waves in (8, 16, 32)],
    )


def add_rmsnorm(rows: int) -> Workload:
    def exact(x: Array, residual: Array, weight: Array) -> list[Array]:
        total = x + residual
        return [total, total / np.sqrt((total**2).mean(-1, keepdims=True) + 1e-5) * weight]

    return Workload(
        EXAMPLES / "add_rmsnorm.wf",
        {"rows": rows},
        {"x": (rows, 4096), "residual": (rows, 4096), "weight": (4096,)},
        dict.fromkeys(["sum", "normed"], (rows, 4096)),
        exact,
        [Launch(kernels.add_rmsnorm, (rows, 1), {}, {"columns": 4096}, waves) for waves in (4, 8, 16)],
        shared_inputs=["weight"],
    )


WORKLOADS = {
    "gemm": gemm(4096, 5120, 4096),
    "gemv": gemv(8192, 4096),
    "attention": attention(batch=76, length=2048),
    "softmax": softmax(rows=1216),
    "add_rmsnorm": add_rmsnorm(rows=2432),
}
