"""What a reader must know to read an effect score."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from knockon.data.experiment import Experiment
from knockon.errors import listed
from knockon.protocols.effect.ledger import Ledger
from knockon.protocols.effect.measure import Measured
from knockon.protocols.effect.prepared import Prepared
from knockon.protocols.effect.terms import Term

_ODD_SIZE = 3.0
_NOTICEABLE = 0.05


def on_the_truth(
    truth: Experiment, asked: Sequence[Term], prepared: Prepared, ledger: Ledger
) -> Iterator[str]:
    yield from _too_few_cells(truth, asked, prepared)
    if not ledger.accounts:
        return
    several = all(len(group.replicates) > 1 for group in truth.controls.values())
    controls = "the controls" if truth.is_screen else "the wild type"
    if prepared.correction:
        spread = np.sqrt(np.mean(np.square(prepared.correction.log_factors)))
        yield (
            f"A run effect of about {spread:.0%} a gene, read in the unaffected cell types, was removed from "
            "the truth. It is removed from a prediction as far as its own unaffected cells show it."
        )
    if not ledger.has_signal:
        noise = (
            "sampling and the variation between the wild types explain" if several else "sampling explains"
        )
        yield (
            f"The score is undefined: the truth shows no effect. It differs from {controls} "
            f"no more than {noise}."
        )
        return
    if ledger.noiseless_reference > _NOTICEABLE:
        yield (
            f"With so few cells in {controls}, a larger sample of wild type scores up to about "
            f"{ledger.noiseless_reference:.2f}. Read the score against that, or read specific."
        )
    parts = ledger.parts.items()
    if quiet := [part for part, accounts in parts if not any(account.has_signal for account in accounts)]:
        yield f"Undefined for want of a clear change: {listed(quiet)}. Errors there still lower the score."
    if math.isnan(ledger.blind_stake):
        yield "specific is undefined: an answer that ignores the gene matches the truth, within its noise."
    yield "The interval covers the sampling of the truth's cells alone, not other embryos or runs."
    if several:
        yield "The effect exceeds the variation between the wild types."
    elif not truth.is_screen:
        yield (
            "With one wild type, the effect cannot be separated from variation between embryos. "
            "Repeat --wt to test it."
        )


def _too_few_cells(truth: Experiment, asked: Sequence[Term], prepared: Prepared) -> Iterator[str]:
    for fewest in sorted({term.fewest_cells for term in asked}):
        terms = [term for term in asked if term.fewest_cells == fewest]
        parts = listed(dict.fromkeys(term.part for term in terms))
        need = f"at least {fewest} cells that are not empty, in the truth and in its controls"
        if terms[0].name not in prepared.lens.terms:
            yield f"Undefined for lack of cells: {parts}. That takes {need}."
        elif len(left_out := np.flatnonzero(prepared.targets[terms[0].name].weights == 0)):
            names = listed(truth.perturbed[at].name for at in left_out)
            yield f"Left out of {parts}: {names}. That takes {need}."


def on_a_score(interval: tuple[float, float]) -> Iterator[str]:
    if interval[0] > 1:
        yield (
            "The score exceeds 1: the prediction follows the truth's sampling noise. "
            "It probably holds some of the truth's own cells."
        )


def on_a_prediction(
    prediction: Experiment, predicted: Sequence[Measured], prepared: Prepared
) -> Iterator[str]:
    if empty := sum(group.n_cells for group in prediction.perturbed) - sum(one.count for one in predicted):
        yield f"{prediction.name}: {empty:,} cells are empty. They have no shares, and are left out."
    if size := prepared.targets.get("size"):
        gap = float(size.weights @ ([one.summaries["size"].value[0] for one in predicted] - size.truth[:, 0]))
        if not any(one.radius for one in predicted):
            yield f"{prediction.name}: most cells lie at one point, so it has no form."
        elif abs(gap) > math.log(_ODD_SIZE):
            yield (
                f"{prediction.name}: is far {'larger' if gap > 0 else 'smaller'} than the truth. "
                "Positions must be in the wild type's unit of length."
            )
