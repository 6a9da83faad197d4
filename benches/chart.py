"""Draws speed-ups as bars, in SVG that reads on a light and on a dark page."""

from collections.abc import Mapping
from html import escape

WIDTH, LEFT, LONGEST, TOP, PITCH = 640, 150, 420, 34, 22


def bars(title: str, speed_ups: Mapping[str, float]) -> str:
    """A bar for each name, and a line where both sides are as fast."""
    scale = LONGEST / max(1.0, *speed_ups.values())
    bottom = TOP + PITCH * len(speed_ups)
    parts = [f'<text x="{WIDTH // 2}" y="18" text-anchor="middle">{escape(title)}</text>']
    for number, (name, speed_up) in enumerate(speed_ups.items()):
        top, length, colour = TOP + PITCH * number, scale * speed_up, "#2f81f7" if speed_up >= 1 else "#8b949e"
        parts += [
            f'<text x="{LEFT - 8}" y="{top + 13}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{length:.1f}" height="{PITCH - 5}" fill="{colour}"/>',
            f'<text x="{LEFT + max(length, scale) + 6:.1f}" y="{top + 13}">{speed_up:.2f}×</text>',
        ]
    parts.append(f'<path d="M{LEFT + scale:.1f} {TOP - 4}V{bottom}" stroke="#d29922" stroke-dasharray="4 3"/>')
    size = f'width="{WIDTH}" height="{bottom + 6}"'
    style = 'font-family="sans-serif" font-size="13" fill="#768390"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', *parts, "</svg>\n"])
