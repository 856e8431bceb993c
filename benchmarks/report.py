"""Results as Markdown tables and as a chart."""

from collections.abc import Iterable, Sequence

from benchmarks.race import Result
from benchmarks.tables import markdown
from benchmarks.variants import Variant

_LEFT, _TOP, _PLOT_WIDTH, _ROW_HEIGHT = 130, 50, 480, 24


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{2 if seconds < 0.01 else 1}f}"


def _sizes(sizes: Iterable[int]) -> str:
    return " x ".join(map(str, sizes))


def race_table(results: Sequence[Result]) -> str:
    def verdict(result: Result) -> str:
        if result.wrong:
            return f"WRONG: {', '.join(result.wrong)}"
        return "met" if result.ratio >= result.target else "short"

    return markdown(
        ("Workload", "Sizes", "einc, ms", "Peers, ms", "Ratio", "Target", "Of limit", "Verdict"),
        [
            (
                result.name,
                _sizes(result.sizes),
                _milliseconds(result.ours),
                ", ".join(f"{peer} {_milliseconds(seconds)}" for peer, seconds in result.peers.items()),
                f"{result.ratio:.2f}",
                f"{result.target:.1f}",
                f"{result.limit / result.ours:.0%}",
                verdict(result),
            )
            for result in results
        ],
    )


def variant_table(variants: Sequence[Variant]) -> str:
    return markdown(
        ("Workload", "Form", "Sizes", "ms", "Slowdown", "Allowed", "Verdict"),
        [
            (
                each.name,
                each.form,
                _sizes(each.sizes),
                _milliseconds(each.seconds),
                f"{each.slowdown:.2f}",
                f"{each.allowed:.2f}",
                "WRONG" if not each.right else "met" if each.slowdown <= each.allowed else "cliff",
            )
            for each in variants
        ],
    )


def chart(results: Sequence[Result], processor: str) -> str:
    """An SVG with a bar for each row's ratio, and a line where it would tie with the fastest peer."""
    scale = _PLOT_WIDTH / max(1.0, *(result.ratio for result in results))
    bottom, tie = _TOP + _ROW_HEIGHT * len(results), f"{_LEFT + scale:.1f}"
    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="20" font-weight="bold">The fastest peer\'s time over einc\'s</text>',
        f'<text x="10" y="38" fill="#555">{processor}</text>',
    ]
    for place, result in enumerate(sorted(results, key=lambda result: -result.ratio)):
        top, length = _TOP + _ROW_HEIGHT * place, scale * result.ratio
        fastest = min(result.peers, key=result.peers.__getitem__)
        label = "wrong answer" if result.wrong else f"{result.ratio:.1f}x {fastest}"
        shapes += [
            f'<text x="{_LEFT - 8}" y="{top + 16}" text-anchor="end">{result.name}</text>',
            f'<rect x="{_LEFT}" y="{top + 3}" width="{length:.1f}" height="18" fill="#4c8bc7"/>',
            f'<text x="{_LEFT + max(length, scale) + 6:.1f}" y="{top + 16}">{label}</text>',
        ]
    shapes += [
        f'<line x1="{tie}" x2="{tie}" y1="{_TOP}" y2="{bottom}" stroke="#222" stroke-dasharray="3 3"/>',
        f'<text x="{tie}" y="{bottom + 15}" text-anchor="middle">1x</text>',
    ]
    frame = (
        f'width="{_LEFT + _PLOT_WIDTH + 130}" height="{bottom + 25}" font-family="sans-serif" font-size="13"'
    )
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *shapes, "</svg>\n"])
