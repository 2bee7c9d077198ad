"""Agreement between the genes that a truth and a prediction call differentially expressed.

Each function takes one perturbation, with one entry a gene. Calls are boolean; a log fold change is NaN for a
gene that was not tested. An undefined value is NaN.
"""

import math

import numpy as np

PURITY = 0.9
FEWEST_GENES_FOR_ERROR = 10


def top_overlap_score(
    true_calls: np.ndarray, predicted_calls: np.ndarray, sizes: np.ndarray
) -> tuple[float, float, float]:
    """The share of the k true calls among the k largest predicted calls; 0 if k is 0. The best is 1.

    Calls of equal size keep the order of the genes. The least and the most that any order gives follow.
    """
    wanted = int(np.count_nonzero(true_calls))
    right, sizes = true_calls[predicted_calls], sizes[predicted_calls]
    if not 0 < wanted < sizes.size:
        share = np.count_nonzero(right) / max(wanted, 1)
        return share, share, share
    cut = np.partition(sizes, -wanted)[-wanted]
    above, tied = right[sizes > cut], right[sizes == cut]
    places, ranked = wanted - above.size, np.sort(tied)
    score, least, most = (
        (np.count_nonzero(above) + np.count_nonzero(order[:places])) / wanted
        for order in (tied, ranked, ranked[::-1])
    )
    return score, least, most


def jaccard_score(true_calls: np.ndarray, predicted_calls: np.ndarray) -> float:
    """Genes called by both, over genes called by either; 1 if there are none. The best is 1."""
    either = np.count_nonzero(true_calls | predicted_calls)
    return np.count_nonzero(true_calls & predicted_calls) / either if either else 1.0


def direction_fidelity_score(
    true_calls: np.ndarray, true_changes: np.ndarray, predicted_calls: np.ndarray, changes: np.ndarray
) -> float:
    """Predicted calls of the right sign, over the larger of the two numbers of calls. The best is 1.

    A predicted call counts only where the truth has a sign to compare with.
    """
    judged = predicted_calls & (np.abs(true_changes) > 0)
    out_of = max(np.count_nonzero(judged), np.count_nonzero(true_calls))
    right = np.count_nonzero(np.sign(true_changes[judged]) == np.sign(changes[judged]))
    return right / out_of if out_of else math.nan


def direction_reach_score(
    true_calls: np.ndarray,
    true_changes: np.ndarray,
    changes: np.ndarray,
    p_values: np.ndarray,
    names: np.ndarray,
) -> float:
    """How far down the true calls, surest prediction first, 90% of the signs stay right. The best is 1.

    Genes are ordered by the prediction's `p_values`, then by falling size of change, then by `names`.
    """
    if not true_calls.any():
        return math.nan
    genes = np.flatnonzero(true_calls & (np.abs(true_changes) > 0) & ~np.isnan(changes))
    genes = genes[np.lexsort((names[genes], -np.abs(changes[genes]), p_values[genes]))]
    depth = np.arange(1, genes.size + 1)
    purity = np.cumsum(np.sign(true_changes[genes]) == np.sign(changes[genes])) / depth
    return depth[purity >= PURITY].max(initial=0) / np.count_nonzero(true_calls)


def fold_change_error(
    true_calls: np.ndarray, true_changes: np.ndarray, first: np.ndarray, second: np.ndarray
) -> float:
    """The L1 gap between two sets of log fold changes on the true calls, relative to the true changes.

    The best is 0. It is undefined with fewer than 10 true calls. An untested gene counts as unchanged.
    """
    size = np.abs(true_changes[true_calls]).sum()
    if np.count_nonzero(true_calls) < FEWEST_GENES_FOR_ERROR or size == 0:
        return math.nan
    return float(np.abs(np.nan_to_num(first[true_calls]) - np.nan_to_num(second[true_calls])).sum() / size)
