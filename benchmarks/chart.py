"""A bar chart as SVG that reads on a light page and a dark one."""

from collections.abc import Mapping

_LEFT, _BAR, _ROW = 130, 440, 24


def bar_chart(groups: Mapping[str, Mapping[str, float]], ours: str) -> str:
    """Draw each group's rates on one scale."""
    largest = max(rate for rates in groups.values() for rate in rates.values())
    parts, y = [], 0
    for title, rates in groups.items():
        parts.append(f'<text x="{_LEFT}" y="{(y := y + _ROW)}" font-weight="bold">{title}</text>')
        for name, rate in sorted(rates.items(), key=lambda pair: -pair[1]):
            y, width = y + _ROW, _BAR * rate / largest
            colour = "#2a7de1" if name == ours else "#9aa3ad"
            parts += [
                f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end">{name}</text>',
                f'<rect x="{_LEFT}" y="{y - 13}" width="{width:.0f}" height="17" fill="{colour}"/>',
                f'<text x="{_LEFT + width + 6:.0f}" y="{y}">{rate:,.0f}</text>',
            ]
        y += _ROW // 2
    size = f'width="{_LEFT + _BAR + 70}" height="{y}"'
    style = 'font-family="sans-serif" font-size="13" fill="#747d87"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', *parts, "</svg>\n"]
    )
