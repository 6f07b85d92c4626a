"""Just enough SVG for line and bar charts. A chart brings its own light and dark background."""

from __future__ import annotations

import html
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

WIDTH, LEFT, RIGHT, TOP = 720, 76, 684, 96
#: In light and in dark. The hues stay apart for readers who confuse red and green.
COLORS = {
    "paper": ("#ffffff", "#0d1117"),
    "ink": ("#1f2328", "#e6edf3"),
    "faint": ("#656d76", "#9198a1"),
    "grid": ("#e4e8ec", "#272d36"),
    "blue": ("#0b68cb", "#58a6ff"),
    "orange": ("#d1600a", "#f5954a"),
    "teal": ("#0f9184", "#3cc7b7"),
    "purple": ("#9a4fd1", "#c79bf2"),
    "red": ("#c62839", "#ff7b82"),
}
#: The font and the light colors are attributes, since some converters to PDF ignore styles.
FONT = 'font-size="13" font-family="system-ui,Segoe UI,Helvetica,Arial,sans-serif"'
STYLE = (
    "@media(prefers-color-scheme:dark){"
    + "".join(f".{name}{{color:{dark}}}" for name, (_, dark) in COLORS.items())
    + "}"
)
XY = tuple[float, float]


def escape(text: object) -> str:
    """For HTML and XML, which have no place for control characters."""
    return html.escape(re.sub("[\0-\x08\x0b-\x1f\ud800-\udfff]", "\ufffd", str(text)))


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Sequence[float]
    label: Callable[[float], str]
    logarithmic: bool = False

    def share(self, value: float) -> float:
        if self.logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def short(value: float) -> str:
    value = float(f"{value:.3g}")
    for unit, suffix in ((1e6, "M"), (1e3, "k")):
        if value >= unit:
            return f"{value / unit:g}{suffix}"
    return f"{value:g}"


def linear_axis(title: str, most: float, label: Callable[[float], str] = short) -> Axis:
    """From zero, in about five round steps."""
    most = most or 1
    decade = 10.0 ** math.floor(math.log10(most / 6))
    step = next(decade * factor for factor in (1, 2, 2.5, 5, 10) if decade * factor >= most / 6)
    ticks = [step * index for index in range(math.ceil(most / step) + 1)]
    return Axis(title, 0, ticks[-1], ticks, label)


def log_axis(title: str, least: float, most: float) -> Axis:
    low, high = least / 1.3, most * 1.3
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    factors = (1,) if high / low > 1000 else (1, 2, 5)
    ticks = [factor * 10.0**decade for decade in decades for factor in factors]
    return Axis(title, low, high, [tick for tick in ticks if low <= tick <= high], short, True)


class Chart:
    """A title, a subtitle and a legend, above a frame in which `x` and `y` place values."""

    def __init__(self, title: str, subtitle: str, x: Axis, y: Axis, frame: int = 260) -> None:
        self.title, self._x, self._y = title, x, y
        self._bottom = TOP + frame
        self._legend_at = 20.0
        self._shapes: list[str] = []
        self._shape("rect", "paper", width=WIDTH, height=self._bottom + 54, fill="currentColor")
        self.text((20, 28), title, "ink", "start", font_size=16, font_weight=600)
        self.text((20, 48), subtitle, "faint", "start")
        for tick in y.ticks:
            self.stroke([(LEFT, self.y(tick)), (RIGHT, self.y(tick))], "grid", 1)
            self.text((LEFT - 8, self.y(tick) + 4), y.label(tick), "faint", "end")
        free = 0.0
        for tick in x.ticks:
            top = self._bottom if y.ticks else TOP
            self.stroke([(self.x(tick), top), (self.x(tick), self._bottom + 5)], "grid", 1)
            half = 4 * len(x.label(tick))
            if self.x(tick) - half >= free:
                self.text((self.x(tick), self._bottom + 20), x.label(tick), "faint")
                free = self.x(tick) + half + 4
        self.stroke([(LEFT, self._bottom), (RIGHT, self._bottom)], "faint", 1)
        self.text(((LEFT + RIGHT) / 2, self._bottom + 42), x.title, "faint")
        self.text((-(TOP + frame / 2), 24), y.title, "faint", transform="rotate(-90)")

    def x(self, value: float) -> float:
        return LEFT + self._x.share(value) * (RIGHT - LEFT)

    def y(self, value: float) -> float:
        return self._bottom - self._y.share(value) * (self._bottom - TOP)

    def at(self, x: float, y: float) -> XY:
        return self.x(x), self.y(y)

    def at_foot(self, x: float) -> XY:
        return self.x(x), self._bottom - 8

    def _shape(self, tag: str, color: str, content: str = "", **attributes: object) -> None:
        pairs = "".join(
            f' {name.replace("_", "-")}="{escape(round(v, 1) if isinstance(v, float) else v)}"'
            for name, v in {"color": COLORS[color][0], **attributes}.items()
        )
        self._shapes.append(f'<{tag} class="{color}"{pairs}>{escape(content)}</{tag}>')

    def text(self, at: XY, text: str, color: str, anchor: str = "middle", **more: object) -> None:
        x, y = at
        self._shape("text", color, text, x=x, y=y, fill="currentColor", text_anchor=anchor, **more)

    def stroke(self, path: Sequence[XY], color: str, width: float = 2, dashes: str = "") -> None:
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in path)
        style = {"stroke_width": width, "stroke_dasharray": dashes or "none", "fill": "none"}
        self._shape("polyline", color, "", points=points, stroke="currentColor", **style)

    def dot(self, at: XY, color: str, hollow: bool = False) -> None:
        self._shape("circle", color, cx=at[0], cy=at[1], r=4.5, fill="currentColor")
        if hollow:
            self._shape("circle", "paper", cx=at[0], cy=at[1], r=2.8, fill="currentColor")

    def whisker(self, x: float, low: float, high: float, color: str) -> None:
        self.stroke([self.at(x, low), self.at(x, high)], color, 1.5)
        for left, y in (self.at(x, low), self.at(x, high)):
            self.stroke([(left - 6, y), (left + 6, y)], color, 1.5)

    def box(self, corner: XY, width: float, height: float, color: str, pale: bool = False) -> None:
        style = {"fill": "currentColor", "opacity": 0.4 if pale else 1}
        self._shape(
            "rect", color, "", x=corner[0], y=corner[1], width=width, height=height, **style
        )

    def key(self, label: str, color: str, sample: str = "line", dashes: str = "") -> None:
        """Adds to the legend. The sample is a "line", a "ring" or a "box"."""
        x, y = self._legend_at, 72
        if sample == "line":
            self.stroke([(x, y), (x + 20, y)], color, 2, dashes)
        elif sample == "ring":
            self.dot((x + 14, y), color, hollow=True)
        else:
            self.box((x + 8, y - 6), 12, 12, color)
        self.text((x + 26, y + 4), label, "ink", "start")
        self._legend_at += 44 + 7 * len(label)

    def inline(self, attributes: str = "") -> str:
        """For a page that has STYLE."""
        size = f'viewBox="0 0 {WIDTH} {self._bottom + 54}"'
        head = f'<svg{attributes} {size} {FONT} role="img"><title>{escape(self.title)}</title>'
        return "\n".join([head, *self._shapes, "</svg>\n"])

    def document(self) -> str:
        size = f' width="{WIDTH}" height="{self._bottom + 54}"'
        svg = self.inline(f' xmlns="http://www.w3.org/2000/svg"{size}')
        return svg.replace("</title>", f"</title><style>{STYLE}</style>", 1)
