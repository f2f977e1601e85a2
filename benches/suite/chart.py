"""The comparison as an SVG of paired bars."""

from dataclasses import dataclass

from .load import rounded

WIDTH, LEFT, LONGEST_BAR, GROUP_HEIGHT = 720, 100, 520, 76


@dataclass
class Bars:
    title: str
    ours: float
    theirs: float
    more_is_better: bool


def svg(groups: list[Bars], peer: str) -> str:
    height = GROUP_HEIGHT * len(groups) + 16
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" font-family="sans-serif" font-size="13" fill="#1f2933">',
        f'<rect width="{WIDTH}" height="{height}" rx="8" fill="#fff"/>',
    ]
    for index, group in enumerate(groups):
        top = 26 + GROUP_HEIGHT * index
        hint = "more is better" if group.more_is_better else "less is better"
        parts.append(
            f'<text x="16" y="{top}"><tspan font-weight="bold">{group.title}</tspan><tspan dx="8" fill="#616e7c">{hint}</tspan></text>'
        )
        for line, (name, value, colour) in enumerate(
            [("tollbar", group.ours, "#0b7a75"), (peer, group.theirs, "#9aa5b1")]
        ):
            y, length = top + 9 + 21 * line, max(1, LONGEST_BAR * value / max(group.ours, group.theirs))
            parts.append(f'<text x="16" y="{y + 13}">{name}</text>')
            parts.append(
                f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="17" rx="2" fill="{colour}"/>'
            )
            parts.append(f'<text x="{LEFT + length + 8:.0f}" y="{y + 13}">{rounded(value)}</text>')
    return "\n".join([*parts, "</svg>\n"])
