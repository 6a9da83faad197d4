"""Gathers, scatters, sorts and selections."""

import torch
from torch import Tensor

from unseen.case import Bound, Draw, Kernel, below, family, size_of, zipf


@family(3)
def embedding(draw: Draw) -> Kernel:
    t, width, entries = draw.model_type(), draw.extent(16, 1024), draw.extent(30000, 100000)
    n = draw.count(2 * width * size_of(t))
    return Kernel(
        f"table: {t}[{entries}, {width}], ids: i64[n]",
        {"n": n},
        "table[ids]",
        lambda table, ids: table[ids],
        {"ids": below(entries)},
        moved_bytes=(n + min(n, entries)) * width * size_of(t) + 8 * n,
    )


@family(2)
def embedding_bag(draw: Draw) -> Kernel:
    width, bag, entries = draw.one_of(32, 64, 128, 300), draw.extent(4, 60), draw.extent(100000, 200000)
    n = draw.count(bag * width * 4)
    return Kernel(
        f"table: f32[{entries}, {width}], ids: i64[n, {bag}]",
        {"n": n},
        "sum(table[ids], 1)",
        lambda table, ids: table[ids].sum(1),
        {"ids": below(entries)},
        bound=Bound.ARITHMETIC,
    )


@family(2)
def gather_in_rows(draw: Draw) -> Kernel:
    t, length = draw.model_type(), draw.extent(32, 8000)
    return Kernel(
        f"x: {t}[rows, length], places: i64[rows, length]",
        {"rows": draw.count(length * (8 + 2 * size_of(t))), "length": length},
        "take_along_axis(x, places, 1)",
        lambda x, places: x.gather(1, places),
        {"places": below(length)},
    )


@family(3)
def scatter_histogram(draw: Draw) -> Kernel:
    t, bins = draw.one_of("i32", "f32", "f32"), draw.extent(10, 70000)
    return Kernel(
        f"places: i64[n], amounts: {t}[n]",
        {"n": draw.count(24)},
        f"scatter_add(zeros([{bins}], {t}), places, amounts)",
        lambda places, amounts: amounts.new_zeros(bins).index_add_(0, places, amounts),
        {"places": draw.one_of(below, zipf)(bins), "amounts": below(4)},
        bound=Bound.ATOMICS,
    )


@family(2)
def scatter_embedding_gradient(draw: Draw) -> Kernel:
    width, entries = draw.one_of(64, 128, 384, 768, 1024), draw.one_of(30522, 32000, 50257)
    return Kernel(
        f"ids: i64[n], dy: f32[n, {width}]",
        {"n": draw.count(8 * width)},
        f"scatter_add(zeros([{entries}, {width}], f32), ids, dy)",
        lambda ids, dy: dy.new_zeros(entries, width).index_add_(0, ids, dy),
        {"ids": zipf(entries)},
        bound=Bound.ATOMICS,
    )


@family(3)
def scatter_sparse_gemm(draw: Draw) -> Kernel:
    """A matrix of coordinates and values times a dense one, as in a graph network."""
    width = draw.one_of(1, 1, 16, 64, 128)
    edges = draw.count(40 + 4 * width)
    nodes = max(2, edges // draw.between(5, 50))

    def multiply(x: Tensor, source: Tensor, target: Tensor, value: Tensor) -> Tensor:
        return torch.zeros_like(x).index_add_(0, target, x[source] * value[:, None])

    return Kernel(
        f"x: f32[nodes, {width}], source: i64[edges], target: i64[edges], value: f32[edges]",
        {"nodes": nodes, "edges": edges},
        "scatter_add(zeros_like(x), target, x[source] * value[:, None])",
        multiply,
        {"source": below(nodes), "target": below(nodes)},
        bound=Bound.ATOMICS,
    )


@family(5)
def top_k(draw: Draw) -> Kernel:
    length, k = draw.one_of(
        (draw.vocabulary(), draw.one_of(5, 40, 50)), (draw.one_of(8, 64, 128, 256), draw.one_of(2, 4, 8)),
        (draw.extent(100000, 4000000), draw.one_of(10, 100, 1000)), (draw.extent(1000, 10000), draw.extent(5, 300)),
    )  # fmt: skip
    t = draw.model_type()
    return Kernel(
        f"x: {t}[rows, {length}]",
        {"rows": draw.count(length * 16)},
        f"topk(x, {k})",
        lambda x: tuple(x.topk(k)),
        bound=Bound.ARITHMETIC,
        reference=lambda x: tuple(sorted_[:, :k] for sorted_ in x.sort(stable=True, descending=True)),
    )


@family(4)
def sort(draw: Draw) -> Kernel:
    t, length = draw.one_of("f16", "f32", "f32", "i32", "i64"), draw.extent(16, 16000000)
    body, function = draw.one_of(
        ("sort(x)", lambda x: x.sort().values), ("argsort(x)", lambda x: x.argsort(stable=True))
    )
    length = min(length, draw.count(16))
    return Kernel(
        f"x: {t}[rows, length]",
        {"rows": draw.count(length * 24), "length": length},
        body,
        function,
        {"x": below(1 << 30)} if t.startswith("i") else {},
        bound=Bound.ARITHMETIC,
    )
