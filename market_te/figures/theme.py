"""The dark and light color themes. Both palettes are colorblind-safe."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Theme:
    """A figure's colors, each as `#rrggbb`.

    Attributes:
        paper: The background.
        ink: Text.
        muted: Secondary labels and reference lines.
        grid: Grid lines, and bars that are not significant.
        first: The first series, and positive values.
        second: The second series, and negative values.
        alarm: Alert markers.
        blanks: Heatmap cells that show no value: not significant, no data, and the diagonal.
        scale: The heatmap's sequential scale, from low to high.
    """

    paper: str
    ink: str
    muted: str
    grid: str
    first: str
    second: str
    alarm: str
    blanks: tuple[str, str, str]
    scale: tuple[str, ...]

    @property
    def neutral(self) -> str:
        """The color of a cell that is not significant, and the midpoint of a diverging scale."""
        return self.blanks[0]


DARK = Theme(
    paper="#11161d",
    ink="#d7dde5",
    muted="#8b96a5",
    grid="#252d38",
    first="#56b4e9",
    second="#e69f00",
    alarm="#f0759a",
    blanks=("#1a212b", "#5a4a42", "#05070a"),
    scale=("#3b528b", "#2a788e", "#22a884", "#7ad151", "#fde725"),
)
LIGHT = Theme(
    paper="#ffffff",
    ink="#1c2430",
    muted="#5d6877",
    grid="#dfe3e9",
    first="#0072b2",
    second="#c96f00",
    alarm="#b3265e",
    blanks=("#f0f2f5", "#cdbfb4", "#8d96a3"),
    scale=("#b8de29", "#44bf70", "#21918c", "#355f8d", "#440154"),
)


def parse_hex_color(color: str) -> tuple[int, ...]:
    """Return the red, green and blue components, from 0 to 255, of a `#rrggbb` `color`."""
    return tuple(bytes.fromhex(color[1:]))
