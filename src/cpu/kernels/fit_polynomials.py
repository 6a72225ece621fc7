"""Derives the coefficients in polynomials.h: python3 fit_polynomials.py > polynomials.h.

Needs mpmath. Each polynomial minimizes the largest relative error of the function it serves,
by Remez's exchange.
"""

import struct
import textwrap
from collections.abc import Callable
from itertools import groupby
from typing import Any

from mpmath import mp  # type: ignore[import-untyped]

Number = Any
Function = Callable[[Number], Number]
GRID_POINTS = 2000
EXCHANGES = 8
MILLS_SCALE = 4  # As in elementary.h.


def minimax(target: Function, weight: Function, ends: list[Number], terms: int) -> list[Number]:
    """Returns the p, highest power first, with the least max |weight (p - target)|."""
    middle, radius = (ends[0] + ends[1]) / 2, (ends[1] - ends[0]) / 2
    angles = [mp.pi * (i + 0.5) / GRID_POINTS for i in range(GRID_POINTS)]
    grid = [(x, target(x), weight(x)) for x in (middle - radius * mp.cos(a) for a in angles)]
    nodes = [grid[(2 * i + 1) * GRID_POINTS // (2 * terms + 3)] for i in range(terms + 1)]
    for _ in range(EXCHANGES):
        rows = [
            [x**power for power in reversed(range(terms))] + [(-1) ** i / w]
            for i, (x, _, w) in enumerate(nodes)
        ]
        p = list(mp.lu_solve(rows, [y for _, y, _ in nodes]))[:terms]
        errors = [(w * (mp.polyval(p, x) - y), (x, y, w)) for x, y, w in grid]
        runs = groupby(errors, key=lambda error: error[0] > 0)
        nodes = [max(run, key=lambda error: abs(error[0]))[1] for _, run in runs]
        if len(nodes) != terms + 1:
            raise ArithmeticError("the error does not alternate as a best fit's must")
    return p


def table(name: str, coefficients: list[Number], wide: bool) -> str:
    """Returns a C array of the coefficients, rounded to the working type."""
    if wide:
        literals = [float(c).hex() for c in coefficients]
    else:
        floats = [struct.unpack("f", struct.pack("f", c))[0] for c in coefficients]
        literals = [value.hex().replace("0000000p", "p") + "F" for value in floats]
    lines = textwrap.indent(",\n".join(literals), "    ")
    return f"static const real {name}[] = {{\n{lines},\n}};"


def decay_slope(r: Number) -> Number:
    return mp.expm1(-r) / r


def coth_of_root(square: Number) -> Number:
    return mp.sqrt(square) * mp.coth(mp.sqrt(square) / 2)


def mills(v: Number) -> Number:
    s = v + 0.5
    t = MILLS_SCALE / s - MILLS_SCALE
    return mp.ncdf(-t) * mp.exp(t * t / 2) / s


def tables(wide: bool) -> str:
    """Returns the arrays for one working type."""
    reduced = [-mp.ln2 / 2, mp.ln2 / 2]
    underflow = mp.sqrt(2 * mp.ln2 * (1023 if wide else 127))
    tail = [MILLS_SCALE / (underflow + MILLS_SCALE) - 0.5, mp.mpf(0.5)]
    fits = {
        "decay_terms": minimax(
            decay_slope, lambda r: abs(r) * mp.exp(r), reduced, 11 if wide else 5
        ),
        "decay_minus_one_terms": minimax(
            decay_slope, lambda r: 1 / decay_slope(r), reduced, 11 if wide else 6
        ),
        "coth_terms": minimax(coth_of_root, mp.sqrt, [0, reduced[1] ** 2], 6 if wide else 2),
        "mills_terms": minimax(mills, lambda v: 1 / mills(v), tail, 21 if wide else 9),
    }
    return "\n".join(table(name, p, wide) for name, p in fits.items())


def main() -> None:
    mp.dps = 50
    print(f"""\
/* The coefficients for elementary.h, highest power first, as fit_polynomials.py writes them. */
#ifndef NORMKIT_CPU_KERNELS_POLYNOMIALS_H
#define NORMKIT_CPU_KERNELS_POLYNOMIALS_H

#include "cpu/simd/simd.h"

/* clang-format off */
#if NORMKIT_WIDE
{tables(wide=True)}
#else
{tables(wide=False)}
#endif
/* clang-format on */

#endif""")


if __name__ == "__main__":
    main()
