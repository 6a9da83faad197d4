"""Prints coefficients.rs: minimax polynomials and long constants. Needs mpmath.

Run it as `python3 coefficients.py | rustfmt > coefficients.rs` in this folder.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from mpmath import mp  # type: ignore[import-untyped]

Real = Any  # mpmath has no type annotations
SINGLE, DOUBLE = 24, 53
GRID_POINTS = 400
EXCHANGES = 12


@dataclass
class Fit:
    """A polynomial for `function`, whose error times `weight` is that of the final result."""

    function: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    low: float
    high: float

    def minimax(self, terms: int) -> list[Real]:
        """Remez's exchange, on a grid."""
        grid = self.grid()
        values, weights = [self.function(x) for x in grid], [self.weight(x) for x in grid]
        chosen = [(2 * k + 1) * GRID_POINTS // (2 * terms + 2) for k in range(terms + 1)]
        for _ in range(EXCHANGES):
            rows = [
                [grid[i] ** power for power in range(terms)] + [(-1) ** row / weights[i]]
                for row, i in enumerate(chosen)
            ]
            solution = list(mp.lu_solve(rows, [values[i] for i in chosen]))[:terms]
            errors = [(mp.polyval(solution[::-1], x) - y) * w for x, y, w in zip(grid, values, weights)]
            sizes = [abs(error) for error in errors]
            runs = groupby(range(GRID_POINTS), [error > 0 for error in errors].__getitem__)
            chosen = [max(run, key=sizes.__getitem__) for _, run in runs]
            while len(chosen) > terms + 1:
                chosen.pop(0 if sizes[chosen[0]] < sizes[chosen[-1]] else -1)
        return solution

    def grid(self) -> list[Real]:
        """Chebyshev's points, which avoid the ends."""
        angles = (mp.pi * (k + 0.5) / GRID_POINTS for k in range(GRID_POINTS))
        return [self.low + (self.high - self.low) * (1 - mp.cos(angle)) / 2 for angle in angles]

    def rounded(self, terms: int, bits: int) -> tuple[list[Real], str]:
        """The coefficients in a type, and the error that they leave."""
        solution = [nearest(value, bits) for value in self.minimax(terms)]
        error = max(
            abs(mp.polyval(solution[::-1], x) - self.function(x)) * self.weight(x) for x in self.grid()
        )
        return solution, f"2^{float(mp.log(error, 2)):.1f}"


def in_square(function: Callable[[Real], Real], weight: Callable[[Real], Real], limit: float) -> Fit:
    """A polynomial in x^2, for |x| up to `limit`."""
    return Fit(lambda z: function(mp.sqrt(z)), lambda z: weight(mp.sqrt(z)), 0, limit**2)


def odd(function: Callable[[Real], Real], limit: float) -> Fit:
    """P in function(x) = x + x^3 P(x^2)."""
    return in_square(lambda x: (function(x) - x) / x**3, lambda x: x**3 / function(x), limit)


def nearest(value: Real, bits: int) -> Real:
    """Rounds to so many significant bits."""
    with mp.workprec(bits):
        return +value


def pieces(value: Real, sizes: list[int]) -> list[Real]:
    """Positive numbers of so many bits each, which add up to `value`."""
    found: list[Real] = []
    for bits in sizes:
        found.append(mp.fsub(value, sum(found), prec=bits, rounding="d"))
    return found


def listed(values: list[Real], bits: int) -> str:
    """A Rust slice with enough digits for the type."""
    numbers = (float(mp.nstr(value, 9)) if bits == SINGLE else float(value) for value in values)
    return f"&{list(numbers)}"


def table(name: str, note: str, single: list[Real], double: list[Real]) -> None:
    """Prints numbers for both types."""
    fields = f"single: {listed(single, SINGLE)}, double: {listed(double, DOUBLE)}"
    print(f"\n/// {note}\npub const {name}: Table = Table {{ {fields} }};")


def both(name: str, note: str, fit: Fit, terms: tuple[int, int], double_fit: Fit | None = None) -> None:
    """Prints a polynomial for both types."""
    single, single_error = fit.rounded(terms[0], SINGLE)
    double, double_error = (double_fit or fit).rounded(terms[1], DOUBLE)
    table(name, f"{note} Errors: {single_error}, {double_error}.", single, double)


def gpu(name: str, note: str, fit: Fit, terms: int) -> None:
    """Prints a polynomial for f32 alone."""
    values, error = fit.rounded(terms, SINGLE)
    print(f"\n/// {note} Error: {error}.\npub const {name}: &[f64] = {listed(values, SINGLE)};")


def erf_near(limit: float) -> Fit:
    """P in erf(x) = x + x P(x^2)."""
    return in_square(lambda x: mp.erf(x) / x - 1, lambda x: x / mp.erf(x), limit)


def erf_far(limit: float) -> Fit:
    """P in erf(1 + u) = 1 - P(u)^4."""
    return Fit(lambda u: mp.erfc(1 + u) ** 0.25, lambda u: 4 * mp.erfc(1 + u) ** 0.75, 0, limit - 1)


def erf_exponent(start: float) -> Fit:
    """P in erf(x) = 1 - 2^P(x)."""
    return Fit(lambda x: mp.log(mp.erfc(x), 2), lambda x: mp.ln2 * mp.erfc(x) / mp.erf(x), start, 4)


def main() -> None:
    """Prints the file."""
    mp.prec = 256
    print("//! Written by coefficients.py. Polynomials start with their constant term; errors are relative.")
    print('\n#![expect(clippy::approx_constant, reason = "the numbers are computed")]')
    print("\nuse super::traced::Table;")
    exp = Fit(lambda r: (mp.expm1(r) - r) / r**2, lambda r: abs(r**2 / mp.expm1(r)), -0.347, 0.347)
    both("EXP", "e^r = 1 + r + r^2 P(r), for |r| <= ln(2) / 2.", exp, (6, 11))
    both("ATANH", "atanh(s) = s + s^3 P(s^2), for |s| <= 0.172.", odd(mp.atanh, 0.172), (3, 7))
    tail = in_square(lambda s: (mp.atanh(s) - s - s**3 / 3) / s**5, lambda s: s**4, 0.172)
    both("ATANH_TAIL", "atanh(s) = s + s^3 / 3 + s^5 P(s^2), likewise.", tail, (3, 8))
    both("SIN", "sin(r) = r + r^3 P(r^2), for |r| <= 0.8.", odd(mp.sin, 0.8), (3, 6))
    cos = in_square(lambda r: (mp.cos(r) - 1) / r**2, lambda r: r**2 / mp.cos(r), 0.8)
    both("COS", "cos(r) = 1 + r^2 P(r^2), likewise.", cos, (4, 7))
    both("ATAN", "atan(x) = x + x^3 P(x^2), for |x| <= 1.", odd(mp.atan, 1), (8, 20))
    both("TANH", "tanh(x) = x + x^3 P(x^2), for |x| <= 0.625.", odd(mp.tanh, 0.625), (5, 12))
    both("ERF_NEAR", "erf(x) = x + x P(x^2), for |x| <= 1.", erf_near(1), (7, 12))
    both("ERF_FAR", "erf(1 + u) = 1 - P(u)^4, up to 4 or 6.", erf_far(4), (9, 22), erf_far(6))
    log1p = Fit(lambda f: (mp.log1p(f) - f) / f**2, lambda f: abs(f**2 / mp.log1p(f)), -0.25, 0.5)
    gpu("GPU_LOG1P", "log(1 + f) = f + f^2 P(f), for f from -1/4 to 1/2.", log1p, 9)
    gpu("GPU_ERF_NEAR", "erf(x) = x + x P(x^2), for |x| <= 0.72.", erf_near(0.72), 5)
    gpu("GPU_ERF_FAR", "erf(x) = 1 - 2^P(x), from 0.72.", erf_exponent(0.72), 6)
    gpu("COARSE_ERF", "erf(x) = 1 - 2^P(x), from 2^-7.", erf_exponent(2**-7), 6)
    table(
        "LN_2",
        "The first piece times any exponent is exact.",
        pieces(mp.ln2, [15, 24]),
        pieces(mp.ln2, [41, 53]),
    )
    table("THIRD", "1 / 3.", pieces(1 / mp.mpf(3), [24, 24]), pieces(1 / mp.mpf(3), [53, 53]))
    table("HALF_PI", "pi / 2.", pieces(mp.pi / 2, [24, 24, 24]), pieces(mp.pi / 2, [53, 53]))
    print("\n/// pi / 2. All pieces but the last are exact when multiplied by an integer up to 2^20.")
    print(f"pub const SHORT_HALF_PI: [f64; 4] = {listed(pieces(mp.pi / 2, [33, 33, 33, 53]), DOUBLE)[1:]};")
    with mp.workprec(1400):
        words = [f"{int(mp.ldexp(2 / mp.pi, 64 * word)) % 2**64:#018x}" for word in range(20)]
    print("\n/// The bits of 2 / pi, after a word for its whole part.")
    print(f"pub const TWO_OVER_PI: [u64; 20] = [{', '.join(words)}];")


if __name__ == "__main__":
    main()
