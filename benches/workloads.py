"""PyTorch's side of each workload of beside_torch.py, and its inputs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

HERE = Path(__file__).resolve().parent
BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32

Sizes = Mapping[str, int]
Maker = Callable[[Sizes], Tensor]


@dataclass(frozen=True)
class Workload:
    """A function, with inputs, outputs and sizes that are named as in its .wf file."""

    function: Callable[..., Tensor | tuple[Tensor, ...]]
    sizes: Sizes
    inputs: Mapping[str, Maker]
    outputs: tuple[str, ...] = ("output",)
    # How many times a value is rounded to its type on its way to an output, which sets the tolerance.
    roundings: int = 2
    is_memory_bound: bool = True

    def tensors(self) -> dict[str, Tensor]:
        torch.manual_seed(0)
        return {name: make(self.sizes) for name, make in self.inputs.items()}


def normal(dtype: torch.dtype, *shape: str | int) -> Maker:
    def make(sizes: Sizes) -> Tensor:
        return torch.randn([sizes[n] if isinstance(n, str) else n for n in shape], device="cuda", dtype=dtype)

    return make


def near_one(sizes: Sizes) -> Tensor:
    return torch.rand(sizes["n"], device="cuda") + 0.5


def labels(sizes: Sizes) -> Tensor:
    return torch.randint(sizes["classes"], (sizes["rows"],), device="cuda")


def add_rmsnorm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return total, functional.rms_norm(total, weight.shape, weight, eps=1e-5)


def black_scholes(spot: Tensor, strike: Tensor, years: Tensor) -> Tensor:
    rate, volatility = 0.02, 0.3
    deviation = volatility * torch.sqrt(years)
    upper = (torch.log(spot / strike) + (rate + volatility**2 / 2) * years) / deviation
    chances = [0.5 * (1 + torch.erf(d * math.sqrt(0.5))) for d in (upper, upper - deviation)]
    return spot * chances[0] - strike * torch.exp(-rate * years) * chances[1]


def neighbours(u: Tensor) -> Tensor:
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]


def jacobi4(u: Tensor) -> Tensor:
    for _ in range(4):
        u = 0.25 * neighbours(u)
    return u


def nbody(position: Tensor, mass: Tensor) -> Tensor:
    apart = position[None] - position[:, None]
    pull = mass * ((apart * apart).sum(-1) + 1e-3).rsqrt() ** 3
    return (apart * pull[..., None]).sum(1)


def stencil_3d(u: Tensor) -> Tensor:
    sides = u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1] + u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1]
    return sides + u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:] - 6 * u[1:-1, 1:-1, 1:-1]


def padded_heat(u: Tensor) -> Tensor:
    for _ in range(2):
        u = 0.2 * (u + neighbours(functional.pad(u, (1, 1, 1, 1))))
    return u


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits.to(torch.promote_types(logits.dtype, F32)), labels)


ROWS = normal(BF16, "rows", 4096)

# Each is the file of its name in lang-examples.
KERNELS = {
    "bias_gelu": Workload(lambda x, b: functional.gelu(x + b), {"rows": 16384}, {"x": ROWS, "b": normal(BF16, 4096)}),
    "add_rmsnorm": Workload(
        add_rmsnorm, {"rows": 16384}, {"x": ROWS, "residual": ROWS, "weight": normal(BF16, 4096)}, ("sum", "normed")
    ),
    "softmax": Workload(lambda x: x.softmax(-1), {"rows": 4096}, {"x": normal(BF16, "rows", 32000)}),
    "column_variance": Workload(
        lambda x: x.var(0, correction=0), {"rows": 16384, "columns": 4096}, {"x": normal(F32, "rows", "columns")}
    ),
    "transpose_add": Workload(
        lambda x, y: x + y.T, {"n": 8192, "m": 8192}, {"x": normal(F32, "n", "m"), "y": normal(F32, "m", "n")}
    ),
    "black_scholes": Workload(black_scholes, {"n": 1 << 25}, dict.fromkeys(("spot", "strike", "years"), near_one)),
    "jacobi4": Workload(jacobi4, {"n": 8192, "m": 8192}, {"u": normal(F32, "n", "m")}),
    "nbody": Workload(nbody, {"n": 16384}, {"position": normal(F32, "n", 3), "mass": near_one}, is_memory_bound=False),
    "lora": Workload(
        lambda x, w, a, b: x @ (w + a @ b),
        {"rows": 16},
        {"x": ROWS, "w": normal(BF16, 4096, 4096), "a": normal(BF16, 4096, 16), "b": normal(BF16, 16, 4096)},
        roundings=3,
    ),
    "swiglu_mlp": Workload(
        lambda x, gate, up, down: (functional.silu(x @ gate) * (x @ up)) @ down,
        {"rows": 2048, "width": 4096, "hidden": 11008},
        {"x": ROWS}
        | dict.fromkeys(("gate", "up"), normal(BF16, "width", "hidden"))
        | {"down": normal(BF16, "hidden", "width")},
        roundings=5,
        is_memory_bound=False,
    ),
    "attention": Workload(
        lambda q, k, v: torch.softmax(q @ k.mT * 0.125, -1) @ v,
        {"batch": 8, "heads": 16, "length": 2048},
        dict.fromkeys("qkv", normal(BF16, "batch", "heads", "length", 64)),
        roundings=4,
        is_memory_bound=False,
    ),
    "gemm": Workload(
        lambda a, b: a @ b,
        dict.fromkeys("mkn", 4096),
        {"a": normal(BF16, "m", "k"), "b": normal(BF16, "k", "n")},
        is_memory_bound=False,
    ),
}

IMAGES = {"images": 128, "channels": 256, "pixels": 3136}

# Each is the function of its name in others.wf.
OTHERS = {
    "norm_1000": Workload(
        lambda x, gain, bias: functional.layer_norm(x, gain.shape, gain, bias),
        {"rows": 131072, "columns": 1000},
        {"x": normal(F16, "rows", "columns")} | dict.fromkeys(("gain", "bias"), normal(F16, "columns")),
    ),
    "softmax_f32": Workload(
        lambda x: x.softmax(-1), {"rows": 32768, "columns": 2048}, {"x": normal(F32, "rows", "columns")}
    ),
    "softmax_50257": Workload(
        lambda x: x.softmax(-1), {"rows": 2048, "columns": 50257}, {"x": normal(BF16, "rows", "columns")}
    ),
    "middle_sum": Workload(lambda x: x.sum(1), {"a": 256, "b": 512, "c": 768}, {"x": normal(F32, *"abc")}),
    "middle_softmax": Workload(lambda x: x.softmax(1), {"a": 512, "b": 256, "c": 1024}, {"x": normal(BF16, *"abc")}),
    "channel_variance": Workload(lambda x: x.var((0, 2), correction=0), IMAGES, {"x": normal(F16, *IMAGES)}),
    "channels_last": Workload(lambda x: x.mT.contiguous(), IMAGES, {"x": normal(F16, *IMAGES)}),
    "stencil_3d": Workload(stencil_3d, dict.fromkeys("abc", 400), {"u": normal(F32, *"abc")}),
    "padded_heat": Workload(padded_heat, {"n": 8192, "m": 8192}, {"u": normal(F32, "n", "m")}),
    "nearest_centroid": Workload(
        lambda points, centroids: ((points[:, None] - centroids[None]) ** 2).sum(-1).argmin(1),
        {"n": 131072, "k": 128, "d": 32},
        {"points": normal(F32, "n", "d"), "centroids": normal(F32, "k", "d")},
        is_memory_bound=False,
    ),
    "cross_entropy": Workload(
        cross_entropy, {"rows": 8192, "classes": 32000}, {"logits": normal(BF16, "rows", "classes"), "labels": labels}
    ),
}

WORKLOADS = KERNELS | OTHERS


def model_arguments(name: str) -> list[str]:
    """How the command names the workload's graph."""
    if name in OTHERS:
        return [str(HERE / "others.wf"), "--entry", name]
    return [str(HERE.parent / "lang-examples" / f"{name}.wf")]
