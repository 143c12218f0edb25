"""The rates of blocking calls as an SVG bar chart."""

from report import counted
from sample import Series

OURS, THEIRS, INK = "#2f81f7", "#afb8c1", "#1f2328"
PANEL, LABELS, LONGEST_BAR = 400, 100, 240
ROW, GAP, TOP = 19, 12, 62


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'


def bar(x: float, y: float, name: str, series: Series, scale: float) -> list[str]:
    least, most = (x + rate * scale for rate in (series.rates[0], series.rates[-1]))
    fill = OURS if name == "atmiq" else THEIRS
    width = series.rate * scale
    return [
        text(x - 8, y + 11, name, 'text-anchor="end"'),
        f'<rect x="{x}" y="{y}" width="{width:.1f}" height="14" fill="{fill}"/>',
        f'<path d="M{least:.1f} {y + 7}H{most:.1f}" stroke="{INK}"/>',
        text(most + 6, y + 11, f"{series.rate / 1000:.1f}"),
    ]


def draw(panels: dict[str, dict[int, dict[str, Series]]]) -> str:
    """One panel for each operation, all to one scale."""
    groups = [group for panel in panels.values() for group in panel.values()]
    scale = LONGEST_BAR / max(s.rates[-1] for group in groups for s in group.values())
    title = "Thousands of blocking, synced 1 KiB calls a second, and their range"
    shapes = [text(16, 26, title, 'font-size="15" font-weight="bold"')]
    y = TOP
    for index, (operation, panel) in enumerate(panels.items()):
        left, y = index * PANEL, TOP
        for processes, group in panel.items():
            heading = f"{operation.capitalize()}, {counted(processes)}"
            shapes.append(text(left + LABELS, y - 6, heading, 'font-weight="bold"'))
            for name, series in group.items():
                shapes += bar(left + LABELS, y, name, series, scale)
                y += ROW
            y += ROW + GAP
    size = f'width="{PANEL * len(panels)}" height="{y - ROW}"'
    style = f'font-family="sans-serif" font-size="12" fill="{INK}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style} role="img">',
            f"<title>{title}</title>",
            f'<rect {size} fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
