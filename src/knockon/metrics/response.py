"""Does a predicted change from the wild type have the right genes, direction and size?"""

from dataclasses import dataclass

import numpy as np

from knockon.metrics.undefined import Undefined

WORST_LOG_SLOPE = float(np.log(1e-3))
LEAST_GENES_FOR_SLOPE = 5


def average_ranks(values: np.ndarray) -> np.ndarray:
    """Ranks from 1, with tied values sharing their mean rank."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[inverse]


@dataclass(frozen=True)
class Response:
    """The true response: the wild type's mean, the truth's change from it, and masks of the genes that moved.

    Each method takes a predicted change: the prediction's mean less `baseline`.
    """

    baseline: np.ndarray
    change: np.ndarray
    up: np.ndarray
    down: np.ndarray

    def is_absent(self, predicted: np.ndarray) -> bool:
        """Whether the predicted change has under a hundredth of the true one's spread."""
        return bool(np.std(predicted) < 0.01 * np.std(self.change))

    def chance_overlap(self) -> float:
        """The better overlap from ordering genes by their wild-type level, upwards or downwards."""
        return max(self._overlap(self.baseline), self._overlap(-self.baseline))

    def overlap(self, predicted: np.ndarray) -> float:
        """The share of the moved genes that stand at the matching end of the predicted order."""
        share = self._overlap(predicted)
        self._require_spread()
        return 0.0 if self.is_absent(predicted) else share

    def de_score(self, predicted: np.ndarray) -> float:
        """`overlap` rescaled so that chance, or no response, is 0 and the truth's own genes are 1."""
        share, chance = self.overlap(predicted), self.chance_overlap()
        if self.is_absent(predicted):
            return 0.0
        if chance >= 1:
            raise Undefined("wild-type expression alone already picks out every gene that changes")
        return (share - chance) / (1 - chance)

    def direction(self, predicted: np.ndarray) -> float:
        """The partial rank correlation with the true change, given the wild-type level. Best at 1."""
        ranks = np.array([average_ranks(values) for values in (predicted, self.change, self.baseline)])
        if np.std(self.change) < 1e-12 or self.is_absent(predicted) or not np.ptp(ranks, axis=1).all():
            return 0.0
        (_, agreement, predicted_level), (_, _, true_level), _ = np.corrcoef(ranks)
        if 1 - abs(predicted_level) < 1e-6:
            return 0.0
        unexplained = max((1 - predicted_level**2) * (1 - true_level**2), 1e-12)
        return float(np.clip((agreement - predicted_level * true_level) / np.sqrt(unexplained), -1, 1))

    def slope_fit(self, predicted: np.ndarray) -> tuple[float, float]:
        """The slope through the origin of the predicted on the true change of the moved genes, and its R2."""
        moved = self.up | self.down
        if moved.sum() < LEAST_GENES_FOR_SLOPE:
            raise Undefined(
                f"at least {LEAST_GENES_FOR_SLOPE} differentially expressed genes are needed, "
                f"and the truth has {moved.sum()}"
            )
        self._require_spread()
        if self.is_absent(predicted):
            return 0.0, 0.0
        x, y = self.change[moved].astype(np.float64), predicted[moved].astype(np.float64)
        slope = x @ y / (x @ x)
        return float(slope), float(1 - np.sum((y - slope * x) ** 2) / max(np.var(y) * len(y), 1e-12))

    def log_slope(self, predicted: np.ndarray) -> float:
        """The log of that slope, best at 0; `WORST_LOG_SLOPE` for no, an inverse or an unrelated response."""
        slope, r2 = self.slope_fit(predicted)
        return float(np.log(slope)) if slope > 0 and r2 > 0.01 else WORST_LOG_SLOPE

    def folded_slope(self, predicted: np.ndarray) -> float:
        """The smaller of the slope and its inverse, best at 1; 0 where `log_slope` is at its worst."""
        log_slope = self.log_slope(predicted)
        return float(np.exp(-abs(log_slope))) if log_slope > WORST_LOG_SLOPE else 0.0

    def _require_spread(self) -> None:
        if np.std(self.change) < 1e-12:
            raise Undefined("every gene of the truth changes by the same amount")

    def _overlap(self, values: np.ndarray) -> float:
        n_up, n_down = int(self.up.sum()), int(self.down.sum())
        if n_up + n_down == 0:
            raise Undefined("the truth has no differentially expressed gene")
        # NumPy's default sort of float64, because the official scorer's ties fall as that sort leaves them.
        order = np.argsort(-values.astype(np.float64))
        hits = self.up[order[:n_up]].sum() + self.down[order[len(order) - n_down :]].sum()
        return float(hits / (n_up + n_down))
