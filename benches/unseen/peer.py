"""PyTorch's side, and the limits of the hardware."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from timing import DEVICE, copy_bytes_per_us, median_us
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from unseen.case import Bound, Case

# wavefuse never rounds f32 operands to TF32.
torch.backends.cudnn.allow_tf32 = False


@dataclass(frozen=True)
class Limits:
    """The rates of a large copy, counting reads and writes, and of a large GEMM, by the size of its elements."""

    bytes_per_us: float
    flops_per_us: dict[int, float]

    @staticmethod
    def measure() -> "Limits":
        side = 8192 if DEVICE == "cuda" else 64
        flops_per_us = {}
        for dtype in torch.bfloat16, torch.float32, torch.float64:
            matrix = torch.randn(side // 2, side, device=DEVICE, dtype=dtype)
            flops_per_us[dtype.itemsize] = side**3 / 2 / median_us(functools.partial(torch.mm, matrix, matrix.T), 20)
        return Limits(copy_bytes_per_us(), flops_per_us)

    def least_us(self, case: Case, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> float:
        moved = sum(x.nbytes for x in [*inputs, *outputs]) if case.moved_bytes is None else case.moved_bytes
        arithmetic_us = case.flops / self.flops_per_us[inputs[0].itemsize] if case.flops else 0
        return max(moved / self.bytes_per_us, arithmetic_us)


@contextlib.contextmanager
def deterministic() -> Iterator[None]:
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


# Settings under which eager PyTorch has no means that we lack. They are timed too, but never count as its best.
LIKE_FOR_LIKE: dict[Bound, tuple[str, Callable[[], Any]]] = {
    Bound.ATOMICS: ("deterministic", deterministic),
    Bound.ATTENTION: ("FlashAttention-2", lambda: sdpa_kernel(SDPBackend.FLASH_ATTENTION)),
}
