"""A piece of benchmark work, written for both sides, and the seeded choices from which families make them."""

import enum
import math
import random
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

import torch
from timing import DEVICE
from torch import Tensor

T = TypeVar("T")

DTYPES = {
    "f64": torch.float64, "f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16,
    "i64": torch.int64, "i32": torch.int32, "i8": torch.int8, "u8": torch.uint8, "bool": torch.bool,
}  # fmt: skip

# From a shape to values, which are then cast to the input's type.
Maker = Callable[[list[int]], Tensor]


class Bound(enum.Enum):
    """What limits the work, which also says what the peer has that we do not."""

    MEMORY = "memory"
    # Sorts and sums over all pairs have no limit that is easy to state.
    ARITHMETIC = "arithmetic"
    # On Hopper the peer uses `wgmma`, which has no counterpart on AMD.
    MATRIX = "matrix"
    ATTENTION = "attention"
    # The peer adds floats by atomics, in an order that changes from run to run.
    ATOMICS = "atomics"


class Case(Protocol):
    """A kernel or a model."""

    name: str
    is_model: bool
    bound: Bound
    sizes: dict[str, int]
    # The arithmetic and the bytes that the work needs. Without `moved_bytes`, all inputs and outputs count.
    flops: float
    moved_bytes: float | None

    def tensors(self) -> dict[str, Tensor]:
        """The inputs, the same at each call."""

    def save(self, folder: Path) -> Path:
        """Writes wavefuse's side, and gives its file."""

    def peer(self) -> Callable[..., Any]:
        """PyTorch's side."""

    def exact(self, inputs: Sequence[Tensor]) -> Any:
        """The outputs, worked out in a wider type."""


@dataclass
class Kernel:
    """An operator or a small graph. `parameters` and `body` are those of a function in the graph language."""

    parameters: str
    sizes: dict[str, int]
    body: str
    function: Callable[..., Any]
    # Inputs that have no maker are normally distributed.
    makers: Mapping[str, Maker] = field(default_factory=dict)
    bound: Bound = Bound.MEMORY
    flops: float = 0
    moved_bytes: float | None = None
    # For a `function` that leaves ties open, one that breaks them as wavefuse does.
    reference: Callable[..., Any] | None = None
    name: str = ""
    is_model: bool = False

    def inputs(self) -> list[tuple[str, str, list[int]]]:
        """The name, type and shape of each."""
        parameters = re.findall(r"(\w+): (\w+)\[(.*?)\]", self.parameters)
        return [
            (name, dtype, [self.sizes.get(it) or int(it) for it in re.findall(r"\w+", shape)])
            for name, dtype, shape in parameters
        ]

    def tensors(self) -> dict[str, Tensor]:
        torch.manual_seed(0)
        return {name: self.makers.get(name, normal())(shape).to(DTYPES[dtype]) for name, dtype, shape in self.inputs()}

    def save(self, folder: Path) -> Path:
        path = folder / "kernel.wf"
        path.write_text(f"pub fn kernel({self.parameters}) {{\n    {self.body}\n}}\n", encoding="utf-8")
        return path

    def peer(self) -> Callable[..., Any]:
        return self.function

    def exact(self, inputs: Sequence[Tensor]) -> Any:
        return (self.reference or self.function)(*(x.double() if x.is_floating_point() else x for x in inputs))

    def __str__(self) -> str:
        inputs = ", ".join(f"{name}: {dtype}{shape}" for name, dtype, shape in self.inputs())
        return f"({inputs}) {' '.join(self.body.split())}"


def normal(scale: float = 1) -> Maker:
    return lambda shape: scale * torch.randn(shape, device=DEVICE)


def uniform(low: float, high: float) -> Maker:
    return lambda shape: low + (high - low) * torch.rand(shape, device=DEVICE)


def below(end: int) -> Maker:
    return lambda shape: torch.randint(end, shape, device=DEVICE)


def zipf(end: int) -> Maker:
    """Indices as words have them: the chance of each falls with its rank."""
    return lambda shape: ((end + 1) ** torch.rand(shape, device=DEVICE) - 1).long().clamp(0, end - 1)


def chance(of_true: float) -> Maker:
    return lambda shape: torch.rand(shape, device=DEVICE) < of_true


def size_of(dtype: str) -> int:
    return int(DTYPES[dtype].itemsize)


class Draw:
    """The seeded choices for one kernel. `scale` shrinks the work, for a rehearsal on a CPU."""

    def __init__(self, seed: str, scale: float) -> None:
        self.random, self.scale = random.Random(seed), scale

    def one_of(self, *choices: T) -> T:
        return self.random.choice(choices)

    def between(self, low: float, high: float) -> int:
        """As likely in any octave as in another."""
        return round(math.exp(self.random.uniform(math.log(low), math.log(high))))

    def half_type(self) -> str:
        return self.one_of("f16", "bf16")

    def model_type(self) -> str:
        return self.one_of("f16", "bf16", "f32")

    def simulation_type(self) -> str:
        return self.one_of("f32", "f32", "f64")

    def extent(self, low: int, high: int) -> int:
        """A power of two, a multiple of 8, or any number."""
        extent = self.between(low, high)
        return max(low, self.one_of(1 << round(math.log2(extent)), extent // 8 * 8, extent))

    def width(self) -> int:
        """Of a model's hidden state."""
        return self.one_of(320, 384, 576, 768, 896, 1024, 1152, 1280, 1536, 2048, 2560, 3584, 4096, 5120, 8192)

    def vocabulary(self) -> int:
        return self.one_of(30522, 32000, 49152, 50257, 51865, 128256, 151936)

    def count(self, bytes_each: float) -> int:
        """How many rows or images move more bytes than a GPU's cache holds."""
        count = max(1, round(self.scale * self.between(80e6, 320e6) / bytes_each))
        return count if count < 16 else self.extent(count, count + 1)

    def count_by_flops(self, flops_each: float, dtype: str) -> int:
        """How many keep a large GPU's matrix units busy for a fraction of a millisecond."""
        flops = self.between(2e10, 2e11) / (10 if size_of(dtype) > 2 else 1)
        return max(1, round(self.scale * flops / flops_each))

    def side(self, bytes_each: float, axes: int) -> int:
        """Of a square or cubic grid."""
        side = max(8, round(math.pow(self.count(bytes_each), 1 / axes)))
        return self.one_of(side, side // 8 * 8)

    def feature_map(self) -> tuple[int, int]:
        """The channels and the side of one in a convolutional network, which has more channels where it is smaller."""
        side = self.one_of(7, 14, 19, 28, 32, 38, 56, 64, 112, 128)
        return max(16, self.between(2000, 10000) // side // 8 * 8), side


Family = Callable[[Draw], Kernel]
# Each has the number of kernels that one seed draws from it.
FAMILIES: dict[str, tuple[Family, int]] = {}


def family(kernels: int) -> Callable[[Family], Family]:
    """Adds a function to FAMILIES, under its module's name and its own."""

    def add(function: Family) -> Family:
        module = function.__module__.removeprefix("unseen.")
        FAMILIES[f"{module}.{function.__name__}"] = function, kernels
        return function

    return add


def generate(seed: str, scale: float) -> list[Kernel]:
    """A kernel depends on the seed and its name alone, so a new family changes no other's."""
    kernels = []
    for family_name, (function, count) in FAMILIES.items():
        for name in (f"{family_name}.{number}" for number in range(count)):
            kernels.append(function(Draw(f"{seed} {name}", scale)))
            kernels[-1].name = name
    return kernels
