"""Reductions, norms with their backward passes, and scans."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from unseen.case import Bound, Draw, Kernel, below, chance, family, size_of
from unseen.images import Layout


@family(8)
def any_axes(draw: Draw) -> Kernel:
    t, axes = draw.one_of("f16", "bf16", "f32", "f32", "f64"), draw.one_of([0], [1], [2], [0, 1], [0, 2], [1, 2])
    name, reduce = draw.one_of(
        ("sum", torch.sum), ("mean", torch.mean), ("max", torch.amax), ("logsumexp", torch.logsumexp),
        ("variance", lambda x, axes: torch.var(x, axes, correction=0)),
    )  # fmt: skip
    extents = [draw.extent(3, 2000), draw.extent(3, 2000)]
    extents.insert(draw.one_of(0, 1, 2), draw.count(math.prod(extents) * size_of(t)))
    sizes = dict(zip("abc", extents, strict=True))
    return Kernel(f"x: {t}[a, b, c]", sizes, f"{name}(x, {axes})", lambda x: reduce(x, axes))


@family(2)
def squared_error(draw: Draw) -> Kernel:
    t = draw.one_of("bf16", "f32", "f64")
    sizes = {"n": draw.count(2 * size_of(t))}
    return Kernel(f"x: {t}[n], y: {t}[n]", sizes, "mean((x - y) ** 2)", lambda x, y: ((x - y) ** 2).mean())


@family(4)
def argmax(draw: Draw) -> Kernel:
    t, length = draw.model_type(), draw.one_of(draw.vocabulary(), draw.extent(10, 1000), draw.extent(10000, 2000000))
    shape, axis = draw.one_of(("rows, length", 1), ("rows, length", 1), ("length, rows", 0))
    sizes = {"rows": draw.count(length * size_of(t)), "length": length}
    return Kernel(f"x: {t}[{shape}]", sizes, f"argmax(x, {axis})", lambda x: x.argmax(axis))


@family(4)
def softmax(draw: Draw) -> Kernel:
    t, length = draw.model_type(), draw.one_of(draw.vocabulary(), draw.extent(8, 200), draw.extent(200, 9000))
    name, function = draw.one_of(("softmax", torch.softmax), ("log_softmax", torch.log_softmax))
    sizes = {"rows": draw.count(2 * length * size_of(t)), "length": length}
    return Kernel(f"x: {t}[rows, length]", sizes, f"{name}(x)", lambda x: function(x, -1))


@family(2)
def masked_softmax(draw: Draw) -> Kernel:
    t, length = draw.model_type(), draw.extent(49, 600)
    return Kernel(
        f"x: {t}[n, 12, s, s], keep: bool[n, 1, 1, s]",
        {"n": draw.count(24 * length**2 * size_of(t)), "s": length},
        "softmax(select(keep, x * 0.125, -inf))",
        lambda x, keep: torch.where(keep, x * 0.125, -math.inf).softmax(-1),
        {"keep": chance(0.9)},
    )


@family(2)
def softmax_backward(draw: Draw) -> Kernel:
    t, length = draw.model_type(), draw.extent(60, 40000)
    return Kernel(
        f"y: {t}[rows, length], dy: {t}[rows, length]",
        {"rows": draw.count(3 * length * size_of(t)), "length": length},
        "y * (dy - sum(y * dy, -1, keepdims = true))",
        lambda y, dy: y * (dy - (y * dy).sum(-1, keepdim=True)),
    )


@family(2)
def cross_entropy(draw: Draw) -> Kernel:
    t, classes = draw.model_type(), draw.one_of(1000, draw.vocabulary(), draw.vocabulary())
    return Kernel(
        f"x: {t}[rows, {classes}], labels: i64[rows]",
        {"rows": draw.count(classes * size_of(t))},
        "-mean(take_along_axis(log_softmax(x), labels[:, None], 1))",
        functional.cross_entropy,
        {"labels": below(classes)},
    )


@family(4)
def residual_norm(draw: Draw) -> Kernel:
    t, width = draw.model_type(), draw.one_of(draw.width(), draw.width(), draw.extent(48, 3000))
    name, norm = draw.one_of(("layer_norm", functional.layer_norm), ("rms_norm", functional.rms_norm))
    return Kernel(
        f"x: {t}[rows, width], skip: {t}[rows, width], gain: {t}[width]",
        {"rows": draw.count(3 * width * size_of(t)), "width": width},
        f"{name}(x + skip, gain)",
        lambda x, skip, gain: norm(x + skip, [width], gain, eps=1e-5),
    )


@family(3)
def norm_backward(draw: Draw) -> Kernel:
    t, width = draw.model_type(), draw.width()

    def backward(x: Tensor, dy: Tensor, gain: Tensor) -> tuple[Tensor, ...]:
        dtype, wide = x.dtype, torch.promote_types(x.dtype, torch.float32)
        x, dy = x.to(wide), dy.to(wide)
        scale = (x.var(-1, keepdim=True, correction=0) + 1e-5).rsqrt()
        unit, g = (x - x.mean(-1, keepdim=True)) * scale, dy * gain
        dx = (g - g.mean(-1, keepdim=True) - unit * (g * unit).mean(-1, keepdim=True)) * scale
        return dx.to(dtype), (dy * unit).sum(0), dy.sum(0)

    body = f"""let x = x as f32; let dy = dy as f32;
        let scale = rsqrt(variance(x, -1, keepdims = true) + 1e-5);
        let unit = (x - mean(x, -1, keepdims = true)) * scale; let g = dy * gain as f32;
        let dx = (g - mean(g, -1, keepdims = true) - unit * mean(g * unit, -1, keepdims = true)) * scale;
        (dx as {t}, sum(dy * unit, 0), sum(dy, 0))"""
    parameters = f"x: {t}[rows, {width}], dy: {t}[rows, {width}], gain: {t}[{width}]"
    return Kernel(parameters, {"rows": draw.count(3 * width * size_of(t))}, body, backward)


@family(4)
def group_norm(draw: Draw) -> Kernel:
    t, layout = draw.model_type(), Layout.draw(draw)
    c, side = draw.one_of((128, 256), (256, 128), (320, 64), (512, 64), (640, 32), (960, 32), (1280, 16), (1920, 16))
    return Kernel(
        f"x: {layout.type(t, c)}, gain: {t}[{c}], bias: {t}[{c}]",
        {"n": draw.count(2 * c * side * side * size_of(t)), "h": side, "w": side},
        layout.around("silu(group_norm(x, 32, gain, bias))"),
        layout.wrap(lambda x, gain, bias: functional.silu(functional.group_norm(x, 32, gain, bias))),
    )


@family(3)
def batch_norm_training(draw: Draw) -> Kernel:
    t, layout, (c, side) = draw.model_type(), Layout.draw(draw), draw.feature_map()
    statistics = "mean(x, [0, 2, 3]), variance(x, [0, 2, 3])"
    return Kernel(
        f"x: {layout.type(t, c)}, gain: {t}[{c}], bias: {t}[{c}]",
        {"n": draw.count(2 * c * side * side * size_of(t)), "h": side, "w": side},
        layout.around(f"relu(batch_norm(x, {statistics}, gain, bias))"),
        layout.wrap(lambda x, gain, bias: functional.batch_norm(x, None, None, gain, bias, training=True).relu()),
    )


@family(2)
def global_pool(draw: Draw) -> Kernel:
    t, layout, (c, side) = draw.model_type(), Layout.draw(draw), draw.feature_map()
    return Kernel(
        f"x: {layout.type(t, c)}",
        {"n": draw.count(c * side * side * size_of(t)), "h": side, "w": side},
        layout.around("mean(x, [2, 3], keepdims = true)"),
        layout.wrap(lambda x: x.mean([2, 3], keepdim=True)),
    )


@family(2)
def unit_vectors(draw: Draw) -> Kernel:
    t, width = draw.model_type(), draw.one_of(3, 4, 20, 64, 100, 384)
    return Kernel(
        f"x: {t}[n, {width}]",
        {"n": draw.count(2 * width * size_of(t))},
        "x / sqrt(sum(x * x, -1, keepdims = true))",
        lambda x: x / (x * x).sum(-1, keepdim=True).sqrt(),
    )


@family(2)
def nearest_centre(draw: Draw) -> Kernel:
    width, centres = draw.one_of(2, 3, 8, 16), draw.extent(16, 512)
    return Kernel(
        f"x: f32[n, {width}], centres: f32[k, {width}]",
        {"n": draw.count(width * centres / 2), "k": centres},
        "argmin(sum((x[:, None] - centres) ** 2, -1), 1)",
        lambda x, centres: ((x[:, None] - centres) ** 2).sum(-1).argmin(1),
        bound=Bound.ARITHMETIC,
    )


@family(4)
def cumsum(draw: Draw) -> Kernel:
    t, axis = draw.one_of("f32", "f32", "f64", "i64"), draw.one_of(0, 1, 1)
    extents = [draw.extent(8, 4000000)]
    extents.insert(draw.one_of(0, 1), draw.count(2 * extents[0] * size_of(t)))
    sizes = dict(zip("ab", extents, strict=True))
    return Kernel(f"x: {t}[a, b]", sizes, f"cumsum(x, {axis})", lambda x: x.cumsum(axis))
