"""GEMMs with their epilogues, and attention."""

import torch
from timing import DEVICE
from torch import Tensor
from torch.nn import functional

from unseen.case import Bound, Draw, Kernel, family, normal, size_of


@family(5)
def linear(draw: Draw) -> Kernel:
    t, depth = draw.one_of("f16", "bf16", "bf16", "f32"), draw.width()
    width = draw.one_of(depth, 3 * depth, draw.width(), draw.extent(100, 5000))
    rows = draw.count_by_flops(2 * depth * width, t)
    body, epilogue = draw.one_of(("y", lambda y: y), ("gelu(y)", functional.gelu), ("relu(y)", functional.relu))
    return Kernel(
        f"x: {t}[rows, {depth}], weight w: {t}[{width}, {depth}], weight b: {t}[{width}]",
        {"rows": rows},
        f"let y = x @ w.T + b; {body}",
        lambda x, w, b: epilogue(functional.linear(x, w, b)),
        {"w": normal(depth**-0.5)},
        bound=Bound.MATRIX,
        flops=2 * rows * depth * width,
    )


@family(4)
def few_rows(draw: Draw) -> Kernel:
    """A layer of a language model, as it decodes a small batch."""
    t, depth, rows = draw.half_type(), draw.width(), draw.one_of(1, 1, 2, 4, 8, 16, 32)
    width = max(8, draw.count(4 * depth) // 8 * 8)
    shape, body, function = draw.one_of(
        (f"{width}, {depth}", "x @ w.T", functional.linear), (f"{depth}, {width}", "x @ w", torch.matmul)
    )
    parameters = f"x: {t}[rows, {depth}], weight w: {t}[{shape}]"
    return Kernel(parameters, {"rows": rows}, body, function, flops=2 * rows * depth * width)


@family(2)
def weight_gradient(draw: Draw) -> Kernel:
    t, left, right = draw.one_of("bf16", "f32"), draw.extent(32, 1500), draw.extent(64, 1500)
    rows = min(draw.count_by_flops(2 * left * right, t), draw.count((left + right) * size_of(t)))
    return Kernel(
        f"x: {t}[rows, {left}], dy: {t}[rows, {right}]",
        {"rows": rows},
        "x.T @ dy",
        lambda x, dy: x.T @ dy,
        bound=Bound.MATRIX,
        flops=2 * rows * left * right,
    )


@family(4)
def batched(draw: Draw) -> Kernel:
    t, top = draw.one_of("f16", "bf16", "f32", "f64"), draw.one_of(8, 64, 500)
    rows, depth, columns = (draw.extent(max(3, top // 8), top) for _ in range(3))
    n = draw.count((rows * depth + depth * columns + rows * columns) * size_of(t))
    return Kernel(
        f"a: {t}[n, {rows}, {depth}], b: {t}[n, {depth}, {columns}]",
        {"n": n},
        "a @ b",
        torch.matmul,
        bound=Bound.MATRIX,
        flops=2 * n * rows * depth * columns,
    )


def attend(draw: Draw, heads: int, key_heads: int, width: int, queries: int, keys: int, is_causal: bool) -> Kernel:
    """Heads lie inside positions, as a linear layer leaves them, or outside."""
    t, is_inside = draw.half_type(), draw.one_of(False, True)
    flops_each = (2 if is_causal else 4) * heads * queries * keys * width
    n = min(draw.count_by_flops(flops_each, t), draw.count(4 * width * (heads * queries + key_heads * keys)))

    def shape(heads: int, length: str) -> str:
        return f"{t}[n, {length}, {heads}, {width}]" if is_inside else f"{t}[n, {heads}, {length}, {width}]"

    def function(*operands: Tensor) -> Tensor:
        q, k, v = (x.transpose(1, 2) if is_inside else x for x in operands)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal, enable_gqa=heads > key_heads)
        return (mixed.transpose(1, 2) if is_inside else mixed).contiguous()

    turn, sizes = ".transpose(1, 2)" if is_inside else "", {"n": n, "s": queries, "t": keys}
    key_shape = shape(key_heads, "t")
    return Kernel(
        f"q: {shape(heads, 's')}, k: {key_shape}, v: {key_shape}",
        sizes,
        f"attention(q{turn}, k{turn}, v{turn}, causal = {str(is_causal).lower()}){turn}",
        function,
        bound=Bound.ATTENTION,
        flops=n * flops_each,
    )


@family(4)
def attention_causal(draw: Draw) -> Kernel:
    heads, key_heads, width = draw.one_of(
        (12, 12, 64), (32, 8, 64), (32, 8, 128), (28, 4, 128), (32, 32, 96), (32, 32, 80), (8, 4, 256)
    )
    length = draw.extent(500, 4000)
    return attend(draw, heads, key_heads, width, length, length, True)


@family(4)
def attention_full(draw: Draw) -> Kernel:
    heads, width, queries, keys = draw.one_of(
        (12, 64, 197, 197), (16, 64, 577, 577), (16, 72, 729, 729), (8, 40, 4096, 4096), (8, 80, 1024, 77),
        (8, 160, 256, 256), (6, 32, 49, 49), (20, 64, 1500, 1500), (24, 128, 1280, 1280), (12, 32, 384, 384),
    )  # fmt: skip
    return attend(draw, heads, heads, width, queries, keys, False)


@family(4)
def attention_decode(draw: Draw) -> Kernel:
    heads, key_heads, width = draw.one_of((32, 8, 128), (28, 4, 128), (32, 32, 96), (32, 4, 64), (8, 1, 256))
    kernel = attend(draw, heads, key_heads, width, 1, draw.extent(1000, 32000), False)
    kernel.bound = Bound.MEMORY
    return kernel


@family(2)
def attention_added_mask(draw: Draw) -> Kernel:
    """As exporters write a causal model."""
    t, heads, width, length = draw.half_type(), draw.one_of(12, 16), draw.one_of(64, 128), draw.extent(500, 2500)
    flops_each = 2 * heads * length**2 * width
    n, shape = draw.count_by_flops(flops_each, t), f"{t}[n, {heads}, s, {width}]"
    return Kernel(
        f"q: {shape}, k: {shape}, v: {shape}, mask: {t}[s, s]",
        {"n": n, "s": length},
        f"softmax(q @ k.mT * {width**-0.5} + mask) @ v",
        functional.scaled_dot_product_attention,
        {"mask": lambda shape: torch.full(shape, -torch.inf, device=DEVICE).triu(1)},
        bound=Bound.MATRIX,
        flops=n * flops_each,
    )
