# SPDX-License-Identifier: GPL-2.0
"""Draws the benchmark's ratios as bars, in SVG."""

import math
from collections.abc import Sequence
from typing import Any

_SERIES = {
    "instructions": ("instructions", "#1b6ca8"),
    "wall": ("wall time", "#e08a1e"),
    "instructions_plain": ("instructions, extensions off", "#9aa5ad"),
}
_LEFT, _TOP, _WIDTH, _ROW, _BAR = 160, 60, 520, 54, 13


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height}" fill="{colour}"/>'


def draw(rows: Sequence[dict[str, Any]]) -> str:
    most = math.ceil(
        max(max(row["target"], *(r["max"] for r in row["ratios"].values())) for row in rows)
    )
    scale, bottom = _WIDTH / most, _TOP + _ROW * len(rows)
    size = (_LEFT + _WIDTH + 50, bottom + 30)
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" font-family="sans-serif" font-size="12" '
        'width="{}" height="{}">'.format(*size),
        _box(0, 0, *size, "white"),
        _text(_LEFT, 18, "Cost with the C modules over cost with ours. Black marks are targets."),
    ]
    for index, (title, colour) in enumerate(_SERIES.values()):
        parts += [
            _box(_LEFT + 110 * index, 30, 12, 12, colour),
            _text(_LEFT + 110 * index + 17, 40, title),
        ]
    for ratio in range(most + 1):
        x = _LEFT + ratio * scale
        parts.append(_box(x, _TOP - 6, 1, bottom - _TOP + 6, "#555" if ratio == 1 else "#ddd"))
        parts.append(_text(x, bottom + 16, str(ratio), "middle"))
    for number, row in enumerate(rows):
        top = _TOP + _ROW * number
        parts.append(_text(_LEFT - 10, top + 2 * _BAR, row["case"], "end"))
        for index, (key, (_, colour)) in enumerate(_SERIES.items()):
            value, y = row["ratios"][key]["median"], top + index * (_BAR + 1)
            end = _LEFT + max(value, row["target"] * (index == 0)) * scale
            parts += [
                _box(_LEFT, y, value * scale, _BAR, colour),
                _text(end + 6, y + 11, f"{value:.2f}"),
            ]
        parts.append(_box(_LEFT + row["target"] * scale, top - 2, 2, _BAR + 3, "black"))
    return "\n".join([*parts, "</svg>\n"])
