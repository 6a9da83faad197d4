"""Convolutions, pooling and resizing, with channels first and last."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from unseen.case import Bound, Draw, Kernel, family, normal, size_of


@dataclass(frozen=True)
class Layout:
    """How the image `x` and the result lie in memory. The layers of both sides see channels first."""

    has_channels_last: bool

    @staticmethod
    def draw(draw: Draw) -> "Layout":
        return Layout(draw.one_of(False, True))

    def type(self, dtype: str, channels: int) -> str:
        return f"{dtype}[n, h, w, {channels}]" if self.has_channels_last else f"{dtype}[n, {channels}, h, w]"

    def around(self, expression: str) -> str:
        if self.has_channels_last:
            return f"let x = x.permute(0, 3, 1, 2); {expression}.permute(0, 2, 3, 1)"
        return expression

    def wrap(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        if self.has_channels_last:
            return lambda x, *others: function(x.permute(0, 3, 1, 2), *others).permute(0, 2, 3, 1).contiguous()
        return lambda *inputs: function(*inputs).contiguous()


def convolve(draw: Draw, t: str, channels: int, filters: int, side: int, window: int, **options: int) -> Kernel:
    """With a bias and an activation. Its filters are weights in some kernels, and inputs of each run in others."""
    layout, role = Layout.draw(draw), draw.one_of("weight ", "")
    stride, depth = options.get("stride", 1), channels // options.get("groups", 1)
    options["padding"] = window // 2 * options.get("dilation", 1)
    flops_each = 2 * filters * depth * (window * side / stride) ** 2
    bytes_each = (channels + filters / stride**2) * side * side * size_of(t)
    n = min(draw.count(bytes_each), draw.count_by_flops(flops_each, t))
    return Kernel(
        f"x: {layout.type(t, channels)}, {role}f: {t}[{filters}, {depth}, {window}, {window}], {role}b: {t}[{filters}]",
        {"n": n, "h": side, "w": side},
        layout.around(f"relu(conv(x, f, b, {', '.join(f'{name} = {value}' for name, value in options.items())}))"),
        layout.wrap(lambda x, f, b: functional.conv2d(x, f, b, **options).relu()),
        {"f": normal(depth**-0.5 / window)},
        bound=Bound.MEMORY if depth == 1 else Bound.MATRIX,
        flops=n * flops_each,
    )


@family(7)
def conv(draw: Draw) -> Kernel:
    t, (c, side) = draw.one_of("f16", "f16", "bf16", "f32"), draw.feature_map()
    c = draw.one_of(c, -(-c // 32) * 32, -(-c // 64) * 64)
    window, stride, dilation = draw.one_of((3, 1, 1), (3, 1, 1), (3, 1, 1), (3, 2, 1), (1, 1, 1), (3, 1, 2), (5, 1, 1))
    return convolve(draw, t, c, c * draw.one_of(1, 1, 2), side, window, stride=stride, dilation=dilation)


@family(1)
def stem(draw: Draw) -> Kernel:
    window, filters = draw.one_of((7, 64), (3, 32), (3, 24))
    return convolve(draw, draw.half_type(), 3, filters, draw.one_of(224, 299, 384, 640), window, stride=2)


@family(2)
def grouped_conv(draw: Draw) -> Kernel:
    groups, depth = draw.one_of((32, 4), (32, 8), (32, 16), (9, 24), (8, 56), (4, 64))
    c = groups * depth
    return convolve(draw, draw.half_type(), c, c, draw.one_of(14, 28, 56), 3, groups=groups)


@family(5)
def depthwise_conv(draw: Draw) -> Kernel:
    (c, side), (window, stride) = draw.feature_map(), draw.one_of((3, 1), (3, 1), (3, 2), (5, 1), (5, 2), (7, 1))
    return convolve(draw, draw.model_type(), c, c, side, window, stride=stride, groups=c)


@family(2)
def transposed_conv(draw: Draw) -> Kernel:
    t, layout, c, side = draw.half_type(), Layout.draw(draw), draw.one_of(64, 128, 256, 512), draw.extent(8, 64)
    window, padding = draw.one_of((2, 0), (3, 1), (4, 1))
    flops_each = c * c * (window * side) ** 2
    n = min(draw.count(6 * c * side * side), draw.count_by_flops(flops_each, t))
    return Kernel(
        f"x: {layout.type(t, c)}, weight f: {t}[{c}, {c // 2}, {window}, {window}]",
        {"n": n, "h": side, "w": side},
        layout.around(f"conv_transpose(x, f, stride = 2, padding = {padding})"),
        layout.wrap(lambda x, f: functional.conv_transpose2d(x, f, stride=2, padding=padding)),
        {"f": normal(c**-0.5)},
        bound=Bound.MATRIX,
        flops=n * flops_each,
    )


@family(2)
def audio_conv(draw: Draw) -> Kernel:
    t, c, length = draw.half_type(), draw.one_of(128, 256, 384, 512), draw.extent(500, 8000)
    window, stride, groups = draw.one_of((3, 1, 1), (3, 2, 1), (7, 1, 1), (4, 1, c), (31, 1, c))
    flops_each = 2 * c * c / groups * window * length / stride
    n = min(draw.count(4 * c * length), draw.count_by_flops(flops_each, t))
    return Kernel(
        f"x: {t}[n, {c}, s], weight f: {t}[{c}, {c // groups}, {window}]",
        {"n": n, "s": length},
        f"silu(conv(x, f, stride = {stride}, padding = {window // 2}, groups = {groups}))",
        lambda x, f: functional.silu(functional.conv1d(x, f, None, stride, window // 2, groups=groups)),
        {"f": normal((window * c / groups) ** -0.5)},
        bound=Bound.MATRIX if groups == 1 else Bound.MEMORY,
        flops=n * flops_each,
    )


@family(5)
def pool(draw: Draw) -> Kernel:
    t, layout, (c, side) = draw.model_type(), Layout.draw(draw), draw.feature_map()
    name, function = draw.one_of(("max_pool", functional.max_pool2d), ("avg_pool", functional.avg_pool2d))
    window, stride, padding = draw.one_of((2, 2, 0), (3, 2, 1), (3, 2, 0), (3, 1, 1), (5, 1, 2))
    return Kernel(
        f"x: {layout.type(t, c)}",
        {"n": draw.count(c * side * side * size_of(t) * (1 + stride**-2)), "h": side, "w": side},
        layout.around(f"{name}(x, {window}, stride = {stride}, padding = {padding})"),
        layout.wrap(lambda x: function(x, window, stride, padding)),
    )


@family(3)
def resize(draw: Draw) -> Kernel:
    t, layout, (c, side) = draw.model_type(), Layout.draw(draw), draw.feature_map()
    (ours, theirs), factor = draw.one_of(("nearest", "nearest"), ("linear", "bilinear")), draw.one_of(2, 2, 4)
    return Kernel(
        f"x: {layout.type(t, c)}",
        {"n": draw.count(c * side * side * size_of(t) * (1 + factor**2)), "h": side, "w": side},
        layout.around(f'resize(x, [{factor} * h, {factor} * w], mode = "{ours}")'),
        layout.wrap(lambda x: functional.interpolate(x, scale_factor=factor, mode=theirs)),
    )
