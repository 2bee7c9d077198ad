"""The page of an audit, under one protocol or several."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from knockon.data.write import PathLike
from knockon.report import figures
from knockon.report.figures import BLUE, GREY, INK, ORANGE, PALE, RED, Figure, axis, label, score_text
from knockon.report.page import Chart, Listing, Page, Prose, Section, notes

if TYPE_CHECKING:
    from knockon.audit import Audit
    from knockon.audit.findings import Finding, Outcome

# Shape tells the verdicts apart as well as colour does.
_VERDICTS = {
    "hole": ("Hole", RED, "diamond"),
    "unconfirmed": ("Not confirmed", ORANGE, "diamond-open"),
    "denoising": ("Less true error", BLUE, "square"),
    "calibration": ("Less true error", BLUE, "square"),
    "clean": ("No gain", GREY, "circle"),
}
_HEADINGS = {
    "blind": "Without the gene",
    "distort": "Distorted",
    "free": "Damaged",
    "order": "Better or worse",
    "null": "No effect",
}


def _rows(audits: Sequence["Audit"]) -> list[tuple[str, str | None]]:
    """Each question's heading, and then its probes, over all the audits."""
    probes = dict.fromkeys((one.question, one.probe) for audit in audits for one in audit.probes)
    rows: list[tuple[str, str | None]] = []
    for question in dict.fromkeys(question for question, _ in probes):
        rows += [(question, None), *(key for key in probes if key[0] == question)]
    return rows


def _hover(outcome: "Outcome", top: float) -> str:
    change = f"{score_text(outcome.base_score, top)} → {score_text(outcome.score, top)}"
    return f"<b>{label(outcome.probe, 45)}</b>, on the {label(outcome.base)}<br>{change}<br>{label(outcome.explanation, 60)}"


def probes_figure(audit: "Audit", beside: Sequence["Audit"] = ()) -> Figure:
    """Every probe's score, on a line from the prediction that it started as. Rows match those of `beside`."""
    rows = _rows(beside or [audit])
    scored = [one for one in audit.probes if one.score is not None and one.verdict in _VERDICTS]
    references = {name: score for name, score in audit.references.items() if score is not None}
    marks = {
        name.capitalize(): references[name]
        for name in ("floor", "weak model", "replicate")
        if name in references
    }
    scores = [*(one.score for one in scored if one.score is not None), *marks.values(), audit.floor]
    span = max(max(marks.values(), default=audit.top) - audit.floor, 0) or abs(audit.top - audit.floor) or 1
    low, high = max(min(scores), min(marks.values(), default=audit.floor) - 0.6 * span), max(scores)

    lines: dict[str, list[Any]] = {"x": [], "y": []}
    groups: dict[tuple[str, str, str], list[tuple[float, float, Outcome]]] = {}
    for one in scored:
        bases = [other.base for other in scored if (other.question, other.probe) == (one.question, one.probe)]
        y = rows.index((one.question, one.probe)) + 0.3 * (bases.index(one.base) - (len(bases) - 1) / 2)
        x = max(one.score or 0.0, low)
        if one.base_score is not None:
            lines["x"] += [max(one.base_score, low), x, None]
            lines["y"] += [y, y, None]
        groups.setdefault(_VERDICTS[one.verdict], []).append((x, y, one))
    traces = [
        {
            "type": "scatter",
            "mode": "lines",
            "line": {"color": PALE, "width": 2},
            "hoverinfo": "skip",
            "showlegend": False,
            **lines,
        }
    ]
    for name, colour, symbol in dict.fromkeys(_VERDICTS.values()):
        if members := groups.get((name, colour, symbol)):
            x_values, y_values, outcomes = zip(*members, strict=True)
            symbols = ["triangle-left" if one.score < low else symbol for one in outcomes]
            traces.append(
                {
                    "type": "scatter",
                    "mode": "markers",
                    "name": name,
                    "x": x_values,
                    "y": y_values,
                    "marker": {"color": colour, "symbol": symbols, "size": 9 if name == "Hole" else 7},
                    "hovertext": [_hover(one, audit.top) for one in outcomes],
                    "hoverinfo": "text",
                }
            )
    names = [
        label(probe, 26) if probe else f"<b>{label(_HEADINGS.get(question, question))}</b>"
        for question, probe in rows
    ]
    pad = 0.06 * (high - low or 1)
    return figures.figure(
        traces,
        height=130 + 24 * len(rows),
        xaxis=axis(
            f"{label(audit.protocol)} score", range=[low - pad, high + pad], zeroline=False, showgrid=False
        ),
        yaxis=figures.named_rows(names) | {"tickfont": {"size": 11}},
        showlegend=True,
        margin={"l": 8, "r": 20, "t": 70, "b": 8},
        legend={
            "orientation": "h",
            "xref": "container",
            "yref": "container",
            "x": 0,
            "y": 1,
            "yanchor": "top",
        },
        **figures.vertical_marks(marks),
    )


def curve_figure(finding: "Finding") -> Figure:
    """Score against the trick's strength, above the true error at each."""
    strengths = [point.strength for point in finding.curve]
    line = {"type": "scatter", "mode": "lines+markers", "x": strengths, "showlegend": False}
    hover = "strength %{x:.3~g}: %{y:.3~g}<extra></extra>"
    traces = [
        line
        | {"y": [point.score for point in finding.curve], "line": {"color": RED}, "hovertemplate": hover},
        line
        | {
            "y": [point.error for point in finding.curve],
            "line": {"color": INK, "width": 1.5},
            "hovertemplate": hover,
            "yaxis": "y2",
        },
    ]
    logarithmic = min(strengths) > 0 and max(strengths) > 8 * min(strengths)
    ticks = {"tickvals": strengths, "ticktext": [f"{strength:.3g}" for strength in strengths]}
    level = {"xref": "paper", "x0": 0, "x1": 1, "y0": finding.against_score, "y1": finding.against_score}
    note = {"xref": "paper", "x": 1, "y": finding.against_score, "yanchor": "bottom", "showarrow": False}
    return figures.figure(
        traces,
        height=320,
        margin={"l": 8, "r": 16, "t": 12, "b": 8},
        xaxis=axis(
            "Strength of the trick",
            anchor="y2",
            zeroline=False,
            **({"type": "log", **ticks} if logarithmic else {}),
        ),
        yaxis=axis("Score", domain=[0.42, 1], zeroline=False),
        yaxis2=axis("True error", domain=[0, 0.32], rangemode="tozero"),
        shapes=[{"type": "line", "line": {"color": GREY, "width": 1, "dash": "dot"}, **level}],
        annotations=[note | {"text": label(finding.against), "font": {"size": 11, "color": "#566273"}}],
    )


def has_curve(finding: "Finding") -> bool:
    return len(finding.curve) > 1 and all(point.strength is not None for point in finding.curve)


def _questions(audits: Sequence["Audit"]) -> Listing:
    def answer(audit: "Audit", question: str) -> str:
        holes = dict.fromkeys(hole.probe for hole in audit.holes if hole.question == question)
        if holes:
            return f"◆ {'Hole' if len(holes) == 1 else 'Holes'}: {', '.join(holes)}"
        return "No hole found" if any(one.question == question for one in audit.probes) else "Not tried"

    questions = audits[0].questions
    columns = {"Question": list(questions.values())}
    columns |= {audit.protocol: [answer(audit, question) for question in questions] for audit in audits}
    return Listing(title="Five questions", columns=columns, wide=True)


def _findings(title: str, caption: str, found: Sequence[tuple["Audit", "Finding"]]) -> list[Section]:
    columns: dict[str, Any] = {
        "Probe": [finding.probe for _, finding in found],
        "Protocol": [audit.protocol for audit, _ in found],
        "Gain": [finding.gain for _, finding in found],
        "What happens": [finding.summary for _, finding in found],
        "Recipe": [finding.recipe for _, finding in found],
    }
    return [Listing(title=title, caption=caption, columns=columns, wide=True)] if found else []


def audit_report(path: PathLike, audits: Sequence["Audit"]) -> None:
    """Write one page for these audits of the same truth."""
    holes = [(audit, hole) for audit in audits for hole in audit.holes]
    benign = [(audit, finding) for audit in audits for finding in audit.benign]
    leaky = [audit.protocol for audit in audits if audit.holes]
    sound = [audit.protocol for audit in audits if not audit.holes]
    several = " ".join(
        [f"Tricks pay under {', '.join(leaky)}."] * bool(leaky)
        + [f"No hole was found in {', '.join(sound)}."] * bool(sound)
    )
    marks = list(dict.fromkeys(mark for audit in audits for mark in audit.marks))
    caption = "Each line runs from a prediction's own score to its score after the probe. Point at a mark for details."
    curves = [
        Chart(
            title=f"{audit.protocol}: {hole.probe}, on the {hole.base}",
            caption=hole.summary,
            figure=curve_figure(hole),
        )
        for audit, hole in holes
        if has_curve(hole)
    ]
    skipped = [
        f"{audit.protocol}: {probe} was not tried. {why}"
        for audit in audits
        for probe, why in audit.skipped.items()
    ]
    Page(
        subject=f"Audit of {', '.join(audit.protocol for audit in audits)}",
        figure=str(len(holes)),
        figure_label="hole found" if len(holes) == 1 else "holes found",
        answer=audits[0].headline if len(audits) == 1 else several,
        lines=["A hole is a gain in score without a fall in true error, confirmed on fresh cells."],
        simulated=any(audit.simulated for audit in audits),
        sections=[
            *([Prose(title="Marks of a trick in the entry", lines=marks, wide=True)] if marks else []),
            _questions(audits),
            *(
                Chart(
                    title=f"Every probe under {audit.protocol}",
                    caption=caption,
                    figure=probes_figure(audit, audits),
                    wide=len(audits) == 1,
                )
                for audit in audits
            ),
            *_findings("The holes", "Each with the recipe that repeats it.", holes),
            *curves,
            *_findings(
                "Gains that are no holes", "The score rises, and the true error falls with it.", benign
            ),
            *notes([*(note for audit in audits for note in audit.notes), *skipped]),
        ],
    ).write(path)
