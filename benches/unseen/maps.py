"""Element-wise work, copies and stencils."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from unseen.case import Draw, Kernel, below, chance, family, size_of, uniform


@family(3)
def bias_activation(draw: Draw) -> Kernel:
    t, width = draw.model_type(), draw.extent(100, 12000)
    name, activation = draw.one_of(
        ("relu", functional.relu), ("silu", functional.silu), ("gelu", functional.gelu), ("tanh", torch.tanh),
        ("sigmoid", torch.sigmoid), ("softplus", functional.softplus),
    )  # fmt: skip
    sizes = {"rows": draw.count(2 * width * size_of(t)), "width": width}
    return Kernel(f"x: {t}[rows, width], b: {t}[width]", sizes, f"{name}(x + b)", lambda x, b: activation(x + b))


@family(2)
def gated_halves(draw: Draw) -> Kernel:
    t, half = draw.half_type(), draw.one_of(1365, 2816, 4864, 5632, 11008, 14336)
    return Kernel(
        f"x: {t}[rows, {2 * half}]",
        {"rows": draw.count(3 * half * 2)},
        f"silu(x[:, :{half}]) * x[:, {half}:]",
        lambda x: functional.silu(x[:, :half]) * x[:, half:],
    )


@family(3)
def scale_channels(draw: Draw) -> Kernel:
    """The last step of squeeze-and-excitation, with a residual."""
    t, (c, side) = draw.model_type(), draw.feature_map()
    image, gate = draw.one_of((f"n, {c}, h, w", f"n, {c}, 1, 1"), (f"n, h, w, {c}", f"n, 1, 1, {c}"))
    return Kernel(
        f"x: {t}[{image}], gate: {t}[{gate}], skip: {t}[{image}]",
        {"n": draw.count(3 * c * side * side * size_of(t)), "h": side, "w": side},
        "relu(x * sigmoid(gate) + skip)",
        lambda x, gate, skip: functional.relu(x * torch.sigmoid(gate) + skip),
    )


@family(2)
def adam(draw: Draw) -> Kernel:
    def step(p: Tensor, g: Tensor, m: Tensor, v: Tensor) -> tuple[Tensor, ...]:
        m, v = 0.9 * m + 0.1 * g.to(p.dtype), 0.99 * v + 0.01 * g.to(p.dtype) ** 2
        return p - 0.01 * m / (v.sqrt() + 1e-8), m, v

    body = """let g = g as f32; let m = 0.9 * m + 0.1 * g; let v = 0.99 * v + 0.01 * g ** 2;
        (p - 0.01 * m / (sqrt(v) + 1e-8), m, v)"""
    parameters = f"p: f32[n], g: {draw.model_type()}[n], m: f32[n], v: f32[n]"
    return Kernel(parameters, {"n": draw.count(28)}, body, step, {"v": uniform(0.1, 1)})


@family(2)
def dropout(draw: Draw) -> Kernel:
    t, width = draw.model_type(), draw.width()
    return Kernel(
        f"x: {t}[rows, {width}], keep: bool[rows, {width}], skip: {t}[rows, {width}]",
        {"rows": draw.count(width * (3 * size_of(t) + 1))},
        "skip + select(keep, x * 1.25, 0.0)",
        lambda x, keep, skip: skip + torch.where(keep, x * 1.25, 0.0),
        {"keep": chance(0.8)},
    )


@family(2)
def normalize_pixels(draw: Draw) -> Kernel:
    height, width = draw.extent(200, 1100), draw.extent(200, 1900)
    return Kernel(
        "x: u8[n, h, w, 3], shift: f32[3], scale: f32[3]",
        {"n": draw.count(15 * height * width), "h": height, "w": width},
        "((x as f32 - shift) * scale).permute(0, 3, 1, 2)",
        lambda x, shift, scale: ((x.to(shift.dtype) - shift) * scale).permute(0, 3, 1, 2).contiguous(),
        {"x": below(256)},
    )


@family(2)
def rotary(draw: Draw) -> Kernel:
    t, heads, half = draw.half_type(), draw.one_of(8, 12, 28, 32), draw.one_of(32, 40, 48, 64)
    length = draw.extent(200, 2000)

    def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        first, second = x.transpose(1, 2).chunk(2, -1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).contiguous()

    return Kernel(
        f"x: {t}[n, s, {heads}, {2 * half}], c: {t}[s, {half}], d: {t}[s, {half}]",
        {"n": draw.count(8 * length * heads * half), "s": length},
        "rotary(x.transpose(1, 2), c, d)",
        rotate,
    )


@family(3)
def transpose(draw: Draw) -> Kernel:
    t, rows, columns = draw.one_of("u8", "f16", "f32", "f64"), draw.extent(30, 6000), draw.extent(30, 3000)
    sizes = {"n": draw.count(2 * rows * columns * size_of(t)), "r": rows, "c": columns}
    return Kernel(f"x: {t}[n, r, c]", sizes, "x.mT", lambda x: x.mT.contiguous(), {"x": uniform(0, 255)})


@family(4)
def permute(draw: Draw) -> Kernel:
    t, rank = draw.model_type(), draw.one_of(4, 4, 5, 6)
    extents = [draw.extent(3, round(2e6 ** (1.3 / (rank - 1)))) for _ in range(rank - 1)]
    axes = list(range(1, rank))
    while axes == sorted(axes):
        draw.random.shuffle(axes)
    return Kernel(
        f"x: {t}[n, {', '.join(map(str, extents))}]",
        {"n": draw.count(2 * math.prod(extents) * size_of(t))},
        f"x.permute({[0, *axes]})",
        lambda x: x.permute(0, *axes).contiguous(),
    )


@family(2)
def pixel_shuffle(draw: Draw) -> Kernel:
    t, factor, c, side = draw.model_type(), draw.one_of(2, 3, 4), draw.one_of(3, 16, 64), draw.extent(40, 200)
    return Kernel(
        f"x: {t}[n, {c * factor**2}, h, w]",
        {"n": draw.count(2 * c * (factor * side) ** 2 * size_of(t)), "h": side, "w": side},
        f"""x.reshape(n, {c}, {factor}, {factor}, h, w).permute(0, 1, 4, 2, 5, 3)
            .reshape(n, {c}, h * {factor}, w * {factor})""",
        lambda x: functional.pixel_shuffle(x, factor),
    )


@family(3)
def concatenate(draw: Draw) -> Kernel:
    t, axis = draw.model_type(), draw.one_of(1, 2, 2)
    first, second, other = (draw.extent(16, 700) for _ in range(3))
    shapes = ("n, a, k", "n, b, k") if axis == 1 else ("n, k, a", "n, k, b")
    return Kernel(
        f"x: {t}[{shapes[0]}], y: {t}[{shapes[1]}]",
        {"n": draw.count(2 * (first + second) * other * size_of(t)), "a": first, "b": second, "k": other},
        f"concat([x, y], {axis})",
        lambda x, y: torch.cat([x, y], axis),
    )


@family(3)
def pad(draw: Draw) -> Kernel:
    t, side, rim = draw.model_type(), draw.extent(28, 500), draw.one_of(1, 2, 3, 4)
    ours, theirs = draw.one_of(("constant",) * 2, ("reflect",) * 2, ("edge", "replicate"), ("wrap", "circular"))
    return Kernel(
        f"x: {t}[n, 32, h, w]",
        {"n": draw.count(64 * side * side * size_of(t)), "h": side, "w": side},
        f'pad(x, [(0, 0), (0, 0), ({rim}, {rim}), ({rim}, {rim})], mode = "{ours}")',
        lambda x: functional.pad(x, [rim] * 4, theirs),
    )


@family(3)
def periodic_stencil(draw: Draw) -> Kernel:
    """A step of the wave equation."""
    t, rank = draw.simulation_type(), draw.one_of(2, 3)
    side, symbols = draw.side(3 * size_of(t), rank), "abc"[:rank]
    inner = ["1:-1"] * rank
    shifted = [[*inner[:axis], part, *inner[axis + 1 :]] for axis in range(rank) for part in (":-2", "2:")]
    neighbours = " + ".join(f"p[{', '.join(ranges)}]" for ranges in shifted)

    def step(u: Tensor, before: Tensor) -> Tensor:
        return 2 * u - before + 0.1 * sum(u.roll(shift, axis) for axis in range(rank) for shift in (1, -1))

    shape = f"{t}[{', '.join(symbols)}]"
    body = f'let p = pad(u, 1, mode = "wrap"); 2.0 * u - before + 0.1 * ({neighbours})'
    return Kernel(f"u: {shape}, before: {shape}", dict.fromkeys(symbols, side), body, step)


@family(2)
def gradient_norm(draw: Draw) -> Kernel:
    """Central differences of the fourth order."""
    t = draw.simulation_type()
    side = draw.side(2 * size_of(t), 2)

    def norm(u: Tensor) -> Tensor:
        down = u[:-4, 2:-2] - u[4:, 2:-2] + 8 * (u[3:-1, 2:-2] - u[1:-3, 2:-2])
        across = u[2:-2, :-4] - u[2:-2, 4:] + 8 * (u[2:-2, 3:-1] - u[2:-2, 1:-3])
        return (down * down + across * across).sqrt()

    body = """let down = u[:-4, 2:-2] - u[4:, 2:-2] + 8.0 * (u[3:-1, 2:-2] - u[1:-3, 2:-2]);
        let across = u[2:-2, :-4] - u[2:-2, 4:] + 8.0 * (u[2:-2, 3:-1] - u[2:-2, 1:-3]);
        sqrt(down * down + across * across)"""
    return Kernel(f"u: {t}[h, w]", {"h": side, "w": side}, body, norm)


@family(2)
def move_particles(draw: Draw) -> Kernel:
    t = draw.simulation_type()

    def step(x: Tensor, v: Tensor, force: Tensor, mass: Tensor) -> tuple[Tensor, Tensor]:
        v = v + 0.01 * force / mass[:, None]
        return x + 0.01 * v, v

    return Kernel(
        f"x: {t}[n, 3], v: {t}[n, 3], force: {t}[n, 3], mass: {t}[n]",
        {"n": draw.count(16 * size_of(t))},
        "let v = v + 0.01 * force / mass[:, None]; (x + 0.01 * v, v)",
        step,
        {"mass": uniform(0.5, 2)},
    )
