"""How each protocol's scale is put into words."""

from typing import NamedTuple

from knockon.protocols import PROTOCOLS, protocol_class
from knockon.report.figures import label
from knockon.result import Result


class Scale(NamedTuple):
    protocol: str
    floor: float
    top: float
    floor_name: str
    top_name: str
    floor_phrase: str
    meaning: str

    @property
    def marks(self) -> dict[str, float]:
        return {self.floor_name: self.floor, self.top_name: self.top} if self.meaning else {}

    @property
    def axis(self) -> str:
        return f"{label(self.protocol)} score"


_WORDS = {
    "effect": (
        "No change",
        "True mutant",
        "predicting no change",
        "The wild type, handed back, scores 0, and the true mutant 1.",
    ),
    "vec-t3": (
        "No change",
        "Ceiling",
        "the board's floor",
        "On the challenge's scale, one draw of the wild type scores 50, and a half of the truth 100.",
    ),
    "vcc-2025": (
        "Baseline",
        "Perfect",
        "the cell-mean baseline",
        "On the 2025 challenge's scale, the cell-mean baseline scores 0, and a perfect answer 1.",
    ),
    "vcc-2026": (
        "Baseline",
        "Replicate",
        "the baseline",
        "On the 2026 challenge's scale, the baseline scores 0, and a replicate 1.",
    ),
}


def scale_of(protocol: str) -> Scale:
    """Of a user's own protocol nothing is known, so its scale has no marks."""
    if protocol not in PROTOCOLS:
        return Scale(protocol, 0.0, 1.0, "", "", "zero", "")
    kind = protocol_class(protocol)
    return Scale(protocol, kind.floor, kind.top, *_WORDS[protocol])


def is_simulated(result: Result) -> bool:
    return any(file.get("simulated") for file in result.inputs.get("truth", ()))
