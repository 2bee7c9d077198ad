"""Part 6, `matching`: draw real cells by stratum, edit their molecules, and match the intended means."""

from collections.abc import Iterator, Sequence

import numpy as np

from knockon.data.scale import as_logs
from knockon.kernels.editing import add_shares, move_molecules
from knockon.kernels.sparse import Rows, stack
from knockon.predict.delay import Earlier, stage_weights
from knockon.predict.mechanism import Outcome
from knockon.predict.sample import rounded, thinned
from knockon.predict.states import WildType

_BLOCK_VALUES = 2**23
_GAPS = 2**18 + 3
_MOST_HAZARD = 30.0


def _systematic(weights: np.ndarray, n_cells: int, rng: np.random.Generator) -> np.ndarray:
    """Evenly spaced draws along the weights: each item is taken its expected number of times, rounded."""
    running = np.cumsum(weights)
    marks = (np.arange(n_cells) + rng.random()) * (running[-1] / n_cells)
    return np.minimum(np.searchsorted(running, marks, side="right"), len(weights) - 1)


def choose(outcome: Outcome, n_cells: int, rng: np.random.Generator, *, stratified: bool) -> np.ndarray:
    """Rows of the wild type, in random order. The strata are states, and within them regions or depths."""
    wild_type, positions = outcome.wild_type, outcome.wild_type.sample.positions
    states = wild_type.states if positions is None else wild_type.states[: len(positions)]
    weights = (outcome.composition / np.bincount(states))[states]
    keys: list[np.ndarray] = [rng.random(len(states))]
    if stratified:
        measures = wild_type.sample.counts.totals()[:, None] if positions is None else positions
        keys += [np.digitize(axis, np.quantile(axis, [0.25, 0.5, 0.75])) for axis in measures.T]
        keys.append(states)
    order = np.lexsort(keys)
    return rng.permutation(order[_systematic(weights[order], n_cells, rng)])


def _donors(stage: Earlier, state: int, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Earlier cells of this state, each like one of these points, and each used once if there are enough."""
    pool = rng.permutation(np.flatnonzero(stage.states == state))
    if len(pool) < len(points):
        return np.resize(pool, len(points))
    centred = points - points.mean(axis=0)
    axis = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
    pool = pool[: len(points)]
    return pool[np.argsort(stage.points[pool] @ axis)][np.argsort(np.argsort(points @ axis))]


def _real_cells(
    outcome: Outcome, earlier: Sequence[Earlier], rows: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Dense counts, with lagging cells taken from earlier stages, and the profiles that they come from."""
    wild_type = outcome.wild_type
    own = wild_type.sample.counts.take(rows)
    counts, source = own.to_dense(), wild_type.profiles.copy()
    states, depths, weights = wild_type.states[rows], own.totals(), stage_weights(outcome.lag, earlier)
    for state in np.flatnonzero(outcome.lag > 0).tolist():
        waiting = np.flatnonzero(states == state)
        members = len(waiting)
        for stage, share in zip(earlier, weights[:, state], strict=True):
            # No earlier cell is used more often than the wild type's own are.
            most = stage.sizes[state] * -(-members // wild_type.sizes[state])
            taken, waiting = np.split(waiting, [min(round(share * members), most)])
            if len(taken):
                cells = stage.sample.counts.take(_donors(stage, state, wild_type.points[rows[taken]], rng))
                counts[taken] = thinned(cells, depths[taken] / cells.totals(), rng).to_dense()
                source[state] += len(taken) / members * (stage.measured[state] - wild_type.profiles[state])
    return counts, source


def _move(
    counts: np.ndarray,
    groups: np.ndarray,
    current: np.ndarray,
    wanted: np.ndarray,
    gaps: np.ndarray,
    clocks: np.ndarray,
) -> None:
    current, wanted = current.astype(np.float32), wanted.astype(np.float32)
    with np.errstate(divide="ignore", invalid="ignore"):
        hazard = np.where(
            wanted < current, np.minimum(-np.log(wanted / current), _MOST_HAZARD), np.float32(0)
        )
    move_molecules(counts, groups, current, np.maximum(wanted - current, 0), hazard, clocks, gaps)


def _match(counts: np.ndarray, groups: np.ndarray, wanted: np.ndarray, rng: np.random.Generator) -> None:
    """Move as few molecules as bring each group's mean shares to the wanted ones."""
    sums = np.zeros(wanted.shape, np.float32)
    add_shares(counts, groups, sums)
    sizes = np.maximum(np.bincount(groups, minlength=len(wanted)), 1).astype(np.float32)
    clocks = rng.random(size=counts.shape[1:], dtype=np.float32)
    _move(counts, groups, sums / sizes[:, None], wanted, np.ones(1, np.float32), clocks)


def draw(
    outcome: Outcome,
    earlier: Sequence[Earlier],
    rows: np.ndarray,
    rng: np.random.Generator,
    *,
    matched: bool,
    depth_ratio: float = 1.0,
) -> Iterator[Rows]:
    """Counts of these wild-type rows as mutant cells, a block at a time."""
    wild_type, n_genes = outcome.wild_type, len(outcome.wild_type.genes)
    for block in np.array_split(rows, min(len(rows), -(-len(rows) * n_genes // _BLOCK_VALUES))):
        counts, source = _real_cells(outcome, earlier, block, rng)
        states = wild_type.states[block]
        gaps, clocks = (rng.standard_exponential(size, np.float32) for size in (_GAPS, n_genes))
        _move(counts, states, source, outcome.profiles * depth_ratio, gaps, clocks)
        if matched:
            # Few cells of a state are left as they are: their mean is most of what they are.
            if len(block) >= 50 * wild_type.n_states:
                _match(counts, states, outcome.profiles, rng)
            for _ in range(3):
                _match(counts, np.zeros_like(states), outcome.mean[None], rng)
        empty = np.flatnonzero(~counts.any(axis=1))
        counts[empty, outcome.profiles.argmax(axis=1)[states[empty]]] = 1
        yield Rows.from_dense(counts)


def shifted(
    wild_type: WildType, rows: np.ndarray, shift: np.ndarray, rng: np.random.Generator
) -> tuple[Rows, Rows]:
    """Log values with `shift` added and clipped at zero, and the whole counts that are nearest to them."""
    logs, counts = [], []
    for block in np.array_split(rows, min(len(rows), -(-len(rows) * len(shift) // _BLOCK_VALUES))):
        own = wild_type.sample.counts.take(block)
        moved = Rows.from_dense(np.maximum(as_logs(own).to_dense() + shift.astype(np.float32), 0))
        logs.append(moved)
        counts.append(rounded(moved.with_data(np.expm1(moved.data)).normalised().scaled(own.totals()), rng))
    return stack(logs), stack(counts)
