"""The figures as a Markdown table, and the comparisons as a chart."""

from statistics import median

from .load import Figures

CHARTED = ("Gateway, plain (", "Gateway, TLS", "Webhook", "Sandbox requests")


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def table(figures: Figures) -> str:
    """A ratio is the median of each round's, since a shared machine's speed drifts."""
    rows = [
        "| Work | Subject | Median | Range | First subject ÷ this one |",
        "|---|---|---|---|---|",
    ]
    for work, subjects in figures.items():
        for number, (subject, samples) in enumerate(subjects.items()):
            spread = f"{_number(min(samples))} to {_number(max(samples))}" if samples[1:] else ""
            title = "" if number else work
            first = next(iter(subjects.values()))
            ratio = median(one / other for one, other in zip(first, samples, strict=True))
            compared = f"{ratio:.3g}" if number and samples[1:] else ""
            rows.append(
                f"| {title} | {subject} | {_number(median(samples))} | {spread} | {compared} |"
            )
    return "\n".join(rows)


def chart(figures: Figures) -> str:
    """A panel of bars for each piece of work. Each has a scale of its own, from zero."""
    parts, y = [], 10
    for work in (work for work in figures if work.startswith(CHARTED)):
        medians = {subject: median(samples) for subject, samples in figures[work].items()}
        better = "more" if "a second" in work else "less"
        parts.append(f'<text x="12" y="{y + 18}"><tspan font-weight="bold">{work}</tspan>')
        parts.append(f'<tspan fill="#666" dx="8">{better} is better</tspan></text>')
        y += 28
        for subject, value in medians.items():
            width = max(1, 400 * value / max(medians.values()))
            colour = "#1f6feb" if subject.startswith(("sandgate", "direct")) else "#9aa4af"
            parts.append(f'<text x="170" y="{y + 13}" text-anchor="end">{subject}</text>')
            parts.append(f'<rect x="180" y="{y}" width="{width:.0f}" height="17" fill="{colour}"/>')
            parts.append(f'<text x="{186 + width:.0f}" y="{y + 13}">{_number(value)}</text>')
            y += 22
        y += 8
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{y + 4}" '
            'font-family="sans-serif" font-size="13" fill="#1f2328">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
