"""The regulatory network: which regulators are active in a cell, and which genes they drive.

A gene's log rate is its baseline plus a weighted sum of the regulators' activities. The regulators are
the first entries of `names`, and a few of them are not on the panel.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from knockon.simulate.anatomy import Points, sigmoid
from knockon.simulate.naming import invent_names
from knockon.simulate.tissues import CODE, TREE, TYPES, within

_OWN_WEIGHT = 4.0
_PEAK_SPREAD = 2.0
_AXIAL_BORDERS = (0.2, 0.35, 0.5, 0.65, 0.8)
_OFF_PANEL = ("test", "heart signal", "stress", "cycle")
HEART_NEIGHBOURS = within("Foregut", "Neural crest")


@dataclass(frozen=True, eq=False)
class Genetics:
    """Regulators are indexed by `roles`, and genes by `names`: the regulators' own, then all others."""

    names: np.ndarray
    roles: dict[str, int]
    panel: np.ndarray  # the measured genes, in the order of the files
    levels: np.ndarray  # types x regulators
    trends: np.ndarray  # change of log activity in a day
    weights: np.ndarray  # regulators x genes
    baseline: np.ndarray
    dependence: np.ndarray  # the share of the column's activity that is lost with the row
    need: np.ndarray  # types x regulators: the share of cells that is lost with the regulator
    lag: np.ndarray  # days by which a tissue falls behind without the regulator

    def activities(self, rng: np.random.Generator, points: Points, age: np.ndarray) -> np.ndarray:
        """Cells x regulators in a wild type, by cell type, place in the body and age."""
        active = rng.standard_normal((len(age), len(self.roles)), dtype=np.float32)
        active *= np.float32(0.15)
        active += np.outer((age - 9).astype(np.float32), self.trends)
        np.exp(active, out=active)
        active *= self.levels[points.types]
        for border in _AXIAL_BORDERS:
            active[:, self.roles[f"behind {border}"]] *= sigmoid((points.axial - border) / 0.03)
        active[:, self.roles["left"]] *= sigmoid(points.lateral / 0.15)
        active[:, self.roles["test"]] *= 0.75 + 0.5 * points.axial
        active[:, self.roles["heart signal"]] *= np.exp(-(((points.axial - 0.4) / 0.2) ** 2))
        active[:, self.roles["cycle"]] *= rng.beta(0.6, 0.6, len(age))
        for role, sign in (("early", -1), ("late", 1)):
            for layer in ("Ectoderm", "Mesoderm"):
                active[:, self.roles[f"{role} {layer}"]] *= sigmoid(sign * (age - 8.8) / 0.35)
        return active

    def edges(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The true network, as sources, targets and signs."""
        signed = self.weights.copy()
        signed[:, : len(self.roles)] += self.dependence
        np.fill_diagonal(signed, 0)
        sources, targets = np.nonzero(signed)
        return sources, targets, np.sign(signed[sources, targets])


def _domains(rng: np.random.Generator) -> dict[str, np.ndarray]:
    """The level of each regulator in each cell type."""

    def some(*names: str, count: int) -> np.ndarray:
        return within(*rng.choice(names, count, replace=False))

    domains = {branch: within(branch) * 1.0 for branch in (*TREE, *TYPES)}
    for branch, domain in domains.items():
        if branch != "Mesoderm" and rng.random() < 0.35:  # development reuses its regulators
            domain[rng.integers(len(TYPES))] = 0.7
    everywhere = np.ones(len(TYPES))
    domains |= {f"behind {border}": ~within("Yolk sac", "Blood") * 1.0 for border in _AXIAL_BORDERS}
    for layer, mask in (("Ectoderm", ~within("Mesoderm")), ("Mesoderm", within("Mesoderm"))):
        domains |= {f"early {layer}": mask * 1.0, f"late {layer}": mask * 1.0}
    return domains | {
        "left": within("Lateral plate", "Atrium", "Pharyngeal mesoderm") * 1.0,
        "train": within("Lateral mesoderm", "Optic vesicle", "Midbrain")
        + 0.9 * within("Head mesenchyme")
        + 0.9 * some("Trunk mesenchyme", "Pharyngeal mesoderm", "Somite", "Atrium", count=2),
        "validation": within("Myocardium", "Proepicardium", "Yolk sac")
        + 0.8 * within("Endocardium", "Foregut", "Pharyngeal mesoderm", "Lateral plate"),
        "test": rng.uniform(0.35, 1, len(TYPES)) * ~within("Blood"),
        "null": 0 * everywhere,
        "heart signal": HEART_NEIGHBOURS * 1.0,
        "stress": 0.1 * everywhere,
        "cycle": everywhere,
    }


def _wire(rng: np.random.Generator, roles: dict[str, int], n_names: int) -> np.ndarray:
    """Weights of the regulators on their own transcripts, and on their targets."""
    n_regulators = len(roles)
    others = np.arange(n_regulators, n_names)
    weights = np.zeros((n_regulators, n_names))
    # The share of genes that a regulator drives, and how hard.
    reach = {
        "train": (0.14, 2.2),
        "validation": (0.14, 2.4),
        "test": (0.3, 1.2),
        "stress": (0.08, 1.5),
        "cycle": (0.05, 1.0),
        "heart signal": (0.04, 1.0),
    }
    for role, regulator in roles.items():
        if role in TREE or role in CODE:
            share, strength = (0.035, 2.0) if role in TREE else (0.018, 2.2)
        else:
            share, strength = reach.get(
                role, (0.1, 1.8) if role.startswith(("early", "late")) else (0.02, 1.2)
            )
        targets = rng.choice(others, max(2, round(share * len(others))), replace=False)
        signs = np.where(rng.random(len(targets)) < 0.72, 1, -1)
        weights[regulator, targets] = signs * strength * rng.uniform(0.5, 1.5, len(targets))
    # A gene with many regulators answers less to each.
    weights /= np.maximum(np.abs(weights).sum(axis=0) / 6, 1)
    np.fill_diagonal(weights, _OWN_WEIGHT)
    return weights


def _cascade(rng: np.random.Generator, roles: dict[str, int], levels: np.ndarray) -> np.ndarray:
    """A regulator keeps up those of the branches below it, and a few others that share its cells."""
    dependence = np.zeros((len(roles), len(roles)))
    for parent, children in TREE.items():
        for child in children:
            dependence[roles[parent], roles[child]] = rng.uniform(0.2, 0.6)
    for role in ("train", "validation", "test"):
        shared = np.flatnonzero((levels[:, roles[role]] > 0.5) & within("Mesoderm"))
        for code in rng.choice(shared, min(5, len(shared)), replace=False):
            dependence[roles[role], roles[TYPES[code]]] = rng.uniform(0.3, 0.7)
    return dependence


def draw_genetics(rng: np.random.Generator, n_genes: int) -> Genetics:
    """A random network with `n_genes` on its panel."""
    domains = _domains(rng)
    roles = {role: index for index, role in enumerate(domains)}
    levels = np.stack(list(domains.values()), axis=1) * rng.uniform(0.85, 1.1, (len(TYPES), len(roles)))
    n_names = n_genes + len(_OFF_PANEL)
    weights = _wire(rng, roles, n_names)

    # Abundance is set where a gene peaks. Quantiles, unlike draws, never let one gene swamp a cell.
    quantiles = np.array([NormalDist().inv_cdf(p) for p in np.linspace(0.005, 0.99, n_names)])
    # As on a real panel, which is chosen for the question, the studied genes' targets are well detected.
    studied = (weights[[roles["train"], roles["validation"]]] > 0).any(axis=0)
    peak = _PEAK_SPREAD * quantiles[np.argsort(np.argsort(rng.normal(0.8 * studied)))]
    peak[: len(roles)] = rng.normal(2.2, 0.3, len(roles))
    typical = levels * [
        1 if role in TREE or role in CODE or role in ("train", "validation") else 0.6 for role in roles
    ]
    baseline = peak - (typical @ weights).max(axis=0)
    baseline[roles["null"]] = -np.inf

    need = rng.uniform(0.25, 0.65, levels.shape) * np.minimum(levels, 1)
    need[:, roles["test"]] *= 0.6
    return Genetics(
        names=invent_names(rng, n_names),
        roles=roles,
        panel=rng.permutation(np.setdiff1d(np.arange(n_names), [roles[role] for role in _OFF_PANEL])),
        levels=levels.astype(np.float32),
        trends=rng.normal(0.05, 0.12, len(roles)).astype(np.float32),
        weights=weights.astype(np.float32),
        baseline=baseline.astype(np.float32),
        dependence=_cascade(rng, roles, levels),
        need=need,
        lag=rng.uniform(0.35, 0.55, len(roles)),
    )
