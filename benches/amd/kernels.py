"""The Triton kernels that ours are counted beside, written as Triton's users write them for speed."""

import triton.language as tl


def softmax(source: tl.tensor, target: tl.tensor, columns: tl.constexpr, width: tl.constexpr) -> None:
    """One row, held on chip."""
    column = tl.arange(0, width)
    offsets, is_inside = tl.program_id(0) * columns + column, column < columns
    row = tl.load(source + offsets, mask=is_inside, other=float("-inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(target + offsets, weights * (1 / tl.sum(weights, axis=0)), mask=is_inside)


def add_rmsnorm(
    x: tl.tensor, residual: tl.tensor, weight: tl.tensor, sums: tl.tensor, normed: tl.tensor, columns: tl.constexpr
) -> None:
    """One row, whose length is a power of two."""
    column = tl.arange(0, columns)
    offsets = tl.program_id(0) * columns + column
    total = (tl.load(x + offsets).to(tl.float32) + tl.load(residual + offsets).to(tl.float32)).to(tl.bfloat16)
    tl.store(sums + offsets, total)
    wide = total.to(tl.float32)
    scale = tl.rsqrt(tl.sum(wide * wide, axis=0) / columns + 1e-5)
    tl.store(normed + offsets, wide * scale * tl.load(weight + column).to(tl.float32))


def attention(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    mixed: tl.tensor,
    length: tl.constexpr,
    rows: tl.constexpr,
    step: tl.constexpr,
) -> None:
    """Some rows of one head of 64, with an online softmax in base 2."""
    head, across = tl.program_id(1) * length * 64, tl.arange(0, 64)
    own = head + (tl.program_id(0) * rows + tl.arange(0, rows))[:, None] * 64 + across[None, :]
    query, factor = tl.load(queries + own), 0.125 * 1.4426950408889634
    peak, total = tl.full((rows,), float("-inf"), tl.float32), tl.zeros((rows,), tl.float32)
    sums = tl.zeros((rows, 64), tl.float32)
    for start in range(0, length, step):
        offsets = head + (start + tl.arange(0, step)) * 64
        scores = tl.dot(query, tl.load(keys + offsets[None, :] + across[:, None]))
        higher = tl.maximum(peak, tl.max(scores, axis=1) * factor)
        weights, decay = tl.exp2(scores * factor - higher[:, None]), tl.exp2(peak - higher)
        value = tl.load(values + offsets[:, None] + across[None, :])
        sums = tl.dot(weights.to(tl.bfloat16), value, sums * decay[:, None])
        peak, total = higher, total * decay + tl.sum(weights, axis=1)
    tl.store(mixed + own, sums * (1 / total)[:, None])


def gemm(
    left: tl.tensor,
    right: tl.tensor,
    product: tl.tensor,
    columns: tl.constexpr,
    depth: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
    step: tl.constexpr,
) -> None:
    """One tile of the product of two row-major matrices."""
    row, column = tl.program_id(0) * height + tl.arange(0, height), tl.program_id(1) * width + tl.arange(0, width)
    lefts = left + row[:, None] * depth + tl.arange(0, step)[None, :]
    rights = right + tl.arange(0, step)[:, None] * columns + column[None, :]
    sums = tl.zeros((height, width), tl.float32)
    for _ in range(depth // step):
        sums = tl.dot(tl.load(lefts), tl.load(rights), sums)
        lefts += step
        rights += step * columns
    tl.store(product + row[:, None] * columns + column[None, :], sums)


def gemv(
    x: tl.tensor,
    weight: tl.tensor,
    product: tl.tensor,
    depth: tl.constexpr,
    stages: tl.constexpr,
    rows: tl.constexpr,
    step: tl.constexpr,
) -> None:
    """Some rows of the weight times a vector. The lanes join their sums only once, after the loop."""
    row, term = tl.program_id(0) * rows + tl.arange(0, rows), tl.arange(0, step)
    sums = tl.zeros((rows, step), tl.float32)
    for start in tl.range(0, depth, step, num_stages=stages):
        weights = tl.load(weight + row[:, None] * depth + (start + term)[None, :])
        sums += weights.to(tl.float32) * tl.load(x + (start + term)[None, :]).to(tl.float32)
    tl.store(product + row, tl.sum(sums, axis=1))
