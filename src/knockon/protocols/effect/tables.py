"""Where a prediction is right and wrong: by part, perturbation, gene and cell state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from knockon.data.experiment import Experiment
from knockon.data.tables import Table
from knockon.metrics.change_split import SOURCES
from knockon.protocols.effect.frames import frame_of
from knockon.protocols.effect.ledger import Account, Ledger, rounded
from knockon.protocols.effect.measure import Measured
from knockon.protocols.effect.prepared import Embryos, Prepared, StateSums
from knockon.protocols.effect.target import Distance

_LISTED_GENES = 30
_PER = 10_000


@dataclass(frozen=True)
class Breakdown:
    """One prediction's summaries and distances beside the truth's. Gains are in units of the score."""

    truth: Experiment
    prepared: Prepared
    ledger: Ledger
    predicted: Sequence[Measured]
    distances: Mapping[str, Distance]

    @cached_property
    def _weights(self) -> NDArray:
        """Each perturbation's weight in the score, or NaN for one that is left out."""
        weights = self.ledger.accounts[0].target.weights
        return np.where(weights > 0, weights, np.nan)

    def _by_part(self, amounts: Mapping[str, NDArray]) -> dict[str, NDArray]:
        """Distances by term as what each perturbation adds to the score, by part."""

        def scaled(account: Account) -> NDArray:
            return account.rate / self.ledger.stake * account.target.weights * amounts[account.term.name]

        return {part: np.sum([*map(scaled, terms)], axis=0) for part, terms in self.ledger.parts.items()}

    @cached_property
    def _possible(self) -> dict[str, NDArray]:
        return self._by_part({one.term.name: one.reference.values for one in self.ledger.accounts})

    @cached_property
    def _earned(self) -> dict[str, NDArray]:
        lost = self._by_part({name: distance.values for name, distance in self.distances.items()})
        return {part: self._possible[part] - lost[part] for part in lost}

    @cached_property
    def sampling_costs(self) -> dict[str, float]:
        """What each part loses if the predicted cells are independent draws; at most what it does lose."""
        variances = {
            account.term.name: account.target.noise_rates(account.term)
            * [one.summaries[account.term.name].variance for one in self.predicted]
            for account in self.ledger.accounts
        }
        return {
            part: float(
                np.clip(cost.sum(), 0, np.maximum((self._possible[part] - self._earned[part]).sum(), 0))
            )
            for part, cost in self._by_part(variances).items()
        }

    @cached_property
    def earned(self) -> dict[str, float]:
        return {part: rounded(gains.sum()) for part, gains in self._earned.items()}

    @cached_property
    def by_perturbation(self) -> dict[str, NDArray]:
        """Gains on a scale where an average perturbation's whole effect is 1."""
        totals = {
            "score": sum(self._earned.values()),
            "possible": sum(self._possible.values()),
            **self._earned,
        }
        return {name: rounded(column / self._weights) for name, column in totals.items()}

    def tables(self, deviations: NDArray, embryos: Sequence[Measured]) -> dict[str, Table]:
        """`embryos` are the separate files that predict the first perturbation."""
        prepared, tables = self.prepared, {"parts": self._parts(), **self._genes(deviations)}
        if prepared.state_sums and prepared.lens.states:
            tables["states"] = self._states(prepared.state_sums, prepared.lens.states.names)
        if len(prepared.split):
            tables["split"] = {"source": list(SOURCES), "share": prepared.split}
        if prepared.embryos and len(prepared.embryos.axes):
            tables["frames"] = _frames(prepared.embryos, embryos)
        if prepared.embryos and prepared.embryos.is_truth.sum() > 1:
            tables["replicates"] = self._replicates(prepared.embryos)
        return tables

    def _parts(self) -> Table:
        parts = self.ledger.parts
        return {
            "part": list(parts),
            "weight": [sum(account.weight for account in accounts) for accounts in parts.values()],
            "signal": [any(account.has_signal for account in accounts) for accounts in parts.values()],
            "value": [self.ledger.part_value(part, self.distances) for part in parts],
            "possible": [float(self._possible[part].sum()) for part in parts],
            "earned": [self.earned[part] for part in parts],
            "sampling_cost": [self.sampling_costs[part] for part in parts],
        }

    @cached_property
    def _gene_unit(self) -> float:
        """The reference's distance in `genes`, or that term's unit where the knockout does not show."""
        account = next((one for one in self.ledger.accounts if one.term.name == "genes"), None)
        if account is None:
            return np.nan
        return account.total(account.reference) if account.has_signal else account.unit

    def _genes(self, deviations: NDArray) -> dict[str, Table]:
        target, names, scale = self.prepared.targets["genes"], self.truth.genes, self.prepared.lens.scale
        totals = np.zeros((4, len(names)))
        sizes, listed = [], []
        for at, (weight, truth, measured) in enumerate(
            zip(target.weights, target.truth, self.predicted, strict=True)
        ):
            reference = target.reference[target.contexts[at]]
            observed, predicted = truth - reference, measured.summaries["genes"].value - reference
            gain = predicted * (2 * observed - predicted) / self._gene_unit
            totals += weight * np.array([reference, observed, predicted, gain])
            sizes.append((observed @ observed, predicted @ predicted, observed @ predicted))
            if self.truth.is_screen:
                top = np.union1d(_largest(observed), _largest(predicted))
                top = top[np.argsort(-np.abs(observed[top]), kind="stable")]
                listed.append((np.full(len(top), at), top, observed[top], predicted[top], gain[top]))
        reference, observed, predicted, gain = totals
        genes: Table = {
            "gene": names,
            "wild_type": reference / scale * _PER,
            "observed": np.maximum(reference + observed, 0) / scale * _PER,
            "predicted": np.maximum(reference + predicted, 0) / scale * _PER,
            "observed_effect": observed,
            "predicted_effect": predicted,
            "gain": gain,
        }
        if not self.truth.is_screen:
            return {"genes": genes}
        labels = np.array([group.label for group in self.truth.perturbed], object)
        contexts = np.array([group.context for group in self.truth.perturbed], object)
        owner, top, observed, predicted, gain = map(np.concatenate, zip(*listed, strict=True))
        seen, told, shared = np.array(sizes).T
        return {
            "genes": genes,
            "perturbations": {
                "perturbation": labels,
                "context": contexts,
                "truth_cells": self.prepared.counts.astype(np.int64),
                "predicted_cells": [measured.count for measured in self.predicted],
                **self.by_perturbation,
                "error": np.linalg.norm(deviations, axis=1) / self._weights,
                "observed_size": np.sqrt(seen),
                "predicted_size": np.sqrt(told),
                "cosine": shared / np.sqrt(np.where(seen * told > 1e-24, seen * told, np.nan)),
            },
            "perturbation_genes": {
                "perturbation": labels[owner],
                "context": contexts[owner],
                "gene": names[top],
                "observed_effect": observed,
                "predicted_effect": predicted,
                "gain": gain,
            },
        }

    def _states(self, stored: StateSums, names: NDArray) -> Table:
        """Each state's part in the change of the means, through its size and its cells' expression."""
        target, lens = self.prepared.targets["genes"], self.prepared.lens
        fractions, gains = np.zeros((3, len(names))), np.zeros((2, len(names)))
        for at, measured in enumerate(self.predicted):
            control = len(self.predicted) + target.contexts[at]
            counts = np.array([stored.counts[control], stored.counts[at], measured.state_counts])
            sums = (
                np.array([stored.sums[control], stored.sums[at], measured.state_sums])
                * lens.scale[lens.genes]
            )
            totals = np.maximum(counts.sum(axis=1, keepdims=True), 1)
            pulls = (sums - counts[:, :, None] * sums[0].sum(axis=0) / totals[0]) / totals[:, :, None]
            observed, predicted = pulls[1] - pulls[0], pulls[2] - pulls[0]
            change, told = observed.sum(axis=0), predicted.sum(axis=0)
            fractions += target.weights[at] * counts / totals
            gains += target.weights[at] * np.array([predicted @ (2 * change - told), observed @ change])
        return {
            "state": names.astype(object),
            "wild_type": fractions[0],
            "observed": fractions[1],
            "predicted": fractions[2],
            "gain": rounded(gains[0] / self._gene_unit),
            "possible": gains[1] / self._gene_unit,
            "unaffected": stored.unaffected,
        }

    def _replicates(self, embryos: Embryos) -> Table:
        counts = embryos.counts[embryos.is_truth]
        values = {name: summary.value for name, summary in self.predicted[0].summaries.items()}
        return {
            "replicate": [cells.name for cells in self.truth.perturbed[0].replicates],
            "cells": counts,
            "score": [
                self.ledger.against_embryos(values, self.prepared.replicates, alone) if count else np.nan
                for count, alone in zip(counts, np.eye(len(counts)), strict=True)
            ],
        }


def _largest(effects: NDArray) -> NDArray:
    if len(effects) <= _LISTED_GENES:
        return np.arange(len(effects))
    return np.argpartition(-np.abs(effects), _LISTED_GENES)[:_LISTED_GENES]


def _frames(embryos: Embryos, predicted: Sequence[Measured]) -> Table:
    axes = [*embryos.axes, *(one.summaries["axes"].value for one in predicted)]
    centres = [*embryos.centres, *(one.centre for one in predicted)]
    radii = [*embryos.radii, *(one.radius for one in predicted)]
    frames = [frame_of(*one, axes[0]) for one in zip(centres, radii, axes, strict=True)]
    samples = ["truth" if is_truth else "wild type" for is_truth in embryos.is_truth] + ["prediction"] * len(
        predicted
    )
    return {
        "sample": samples,
        "replicate": [samples[:at].count(sample) for at, sample in enumerate(samples)],
        **{f"centre_{axis}": [frame.centre[at] for frame in frames] for at, axis in enumerate("xyz")},
        "radius": [frame.radius for frame in frames],
        **{
            f"r{row}{column}": [frame.rotation[row, column] for frame in frames]
            for row, column in np.ndindex(3, 3)
        },
    }
