"""The form of an embryo: a curled trunk that holds the axial organs, with a heart and buds on it.

Lengths are in micrometres. x runs from back to belly, y from tail to head, and z to the embryo's right.
Each part proposes points evenly through a simple solid, and names the tissue at each or leaves it empty.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knockon.simulate.tissues import CODE

EMPTY = -1
_STAGES = (7.25, 8.25, 8.75, 9.5, 10.25)
_GRID = np.linspace(0, 1, 201)
_WIDTH = 1.15  # the trunk is a little wider than it is deep
_HEART_LEVEL = 0.43
_CHAMBERS = np.array(
    [CODE[name] for name in ("Atrium", "Left ventricle", "Right ventricle", "Outflow tract")]
)
_CHAMBER_ENDS = (0.27, 0.52, 0.76)


class Points(NamedTuple):
    """Places for cells. `axial` runs from 0 at the snout to 1 at the tail, `lateral` from -1 to 1 (left)."""

    positions: np.ndarray
    types: np.ndarray
    axial: np.ndarray
    lateral: np.ndarray

    def take(self, rows: np.ndarray) -> "Points":
        return Points(*(column[rows] for column in self))

    @staticmethod
    def join(parts: "list[Points]") -> "Points":
        return Points(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))


def sigmoid(values: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * values)


def _by_stage(stage: float, *values: float) -> float:
    return float(np.interp(stage, _STAGES, values))


def _along(places: np.ndarray | float, curve: np.ndarray) -> np.ndarray:
    """A curve, tabulated on the grid, at places from 0 to 1."""
    return np.stack([np.interp(places, _GRID, column) for column in curve.T], axis=-1)


def _draw_along(rng: np.random.Generator, density: np.ndarray, n: int) -> np.ndarray:
    cumulative = np.concatenate([[0], np.cumsum(density[1:] + density[:-1])])
    return np.interp(rng.random(n) * cumulative[-1], cumulative, _GRID)


def _disc(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
    radius, angle = np.sqrt(rng.random(n)), rng.uniform(0, 2 * np.pi, n)
    return radius * np.cos(angle), radius * np.sin(angle)


def _smooth(places: np.ndarray, values: np.ndarray, width: float) -> np.ndarray:
    weights = np.exp(-0.5 * ((_GRID[:, None] - places) / width) ** 2)
    return weights @ values / weights.sum(axis=1)


@dataclass(frozen=True, eq=False)
class Anatomy:
    """A body whose trunk and heart may differ in age, and whose tissues contract as they lose cells."""

    stage: float
    heart_stage: float
    survival: np.ndarray

    def propose(self, rng: np.random.Generator, n: int) -> Points:
        """Cells at an even density, in random order: `n` places are tried, and some are empty."""
        density = n / self._trunk_volume
        parts = [self._trunk(rng, n), self._heart(rng, density), *self._buds(rng, density)]
        points = Points.join(parts)
        points = points.take(np.flatnonzero(points.types != EMPTY))
        share = _by_stage(self.stage, 0.4, 0.33, 0.05, 0.0, 0.0)
        points = Points.join(
            [points, self._yolk_sac(rng, rng.poisson(len(points.types) * share / (1 - share)))]
        )
        points.positions[:, 2] *= -1  # the parts are built with z to the left, which is a left-handed frame
        alive = rng.random(len(points.types)) < self.survival[points.types]
        return points.take(rng.permutation(np.flatnonzero(alive)))

    @property
    def _length(self) -> float:
        return _by_stage(self.stage, 1000, 1400, 1650, 2100, 2450)

    @property
    def _size(self) -> float:
        return _by_stage(self.stage, 0.6, 0.76, 0.84, 1.0, 1.15)

    @cached_property
    def _heading(self) -> np.ndarray:
        """The direction of the body axis, which bends at the midbrain, the neck and the tail."""
        head, neck = sigmoid((0.14 - _GRID) / 0.05), sigmoid((0.32 - _GRID) / 0.07)
        turn = -115 * head - 55 * neck + 185 * sigmoid((_GRID - 0.78) / 0.1)
        return np.radians(270 + turn * _by_stage(self.stage, 0.3, 0.58, 0.82, 1.0, 1.08))

    @cached_property
    def _axis(self) -> np.ndarray:
        steps = np.stack([np.cos(self._heading), np.sin(self._heading), 0 * _GRID], axis=1)
        axis = np.cumsum(steps, axis=0) * self._length / len(_GRID)
        axis[:, 2] = -70 * self._size * np.clip((_GRID - 0.7) / 0.3, 0, 1) ** 2  # the tail curls to the right
        return axis - _along(_HEART_LEVEL, axis)

    @cached_property
    def _radius(self) -> np.ndarray:
        profile = np.interp(
            _GRID, (0, 0.1, 0.2, 0.32, 0.45, 0.62, 0.8, 1), (165, 175, 165, 135, 120, 120, 100, 62)
        )
        from_end = np.minimum(np.minimum(_GRID / 0.07, (1 - _GRID) / 0.03), 1)
        return self._size * profile * np.sqrt(1 - (1 - from_end) ** 2)

    @cached_property
    def _girth(self) -> np.ndarray:
        """The radius that the surviving cells fill."""
        if np.all(self.survival == 1):
            return self._radius
        rng = np.random.default_rng(0)
        axial = rng.random(4000)
        types = self._cross_section(rng, axial, *_disc(rng, len(axial)))
        filled = types != EMPTY
        return self._radius * np.sqrt(_smooth(axial[filled], self.survival[types[filled]], 0.04))

    @property
    def _trunk_volume(self) -> float:
        return float(np.pi * _WIDTH * np.mean(self._radius**2) * self._length)

    def _place(self, axial: np.ndarray, ventral: np.ndarray, lateral: np.ndarray) -> np.ndarray:
        """Body coordinates, across the trunk in units of its radius, as positions."""
        heading, girth = np.interp(axial, _GRID, self._heading), np.interp(axial, _GRID, self._girth)
        offset = np.stack([-np.sin(heading) * ventral, np.cos(heading) * ventral, _WIDTH * lateral], axis=-1)
        return _along(axial, self._axis) + girth[..., None] * offset

    def _trunk(self, rng: np.random.Generator, n: int) -> Points:
        tried = 2 * n
        axial = _draw_along(rng, self._radius**2, tried)
        ventral, lateral = _disc(rng, tried)
        # The inside of a bend has less room than the outside.
        bend = np.gradient(self._heading, _GRID) / self._length * self._radius
        kept = 2 * rng.random(tried) < 1 - np.interp(axial, _GRID, bend) * ventral
        axial, ventral, lateral = axial[kept], ventral[kept], lateral[kept]
        types = self._cross_section(rng, axial, ventral, lateral)
        return Points(self._place(axial, ventral, lateral), types, axial, lateral)

    def _cross_section(
        self, rng: np.random.Generator, axial: np.ndarray, ventral: np.ndarray, lateral: np.ndarray
    ) -> np.ndarray:
        """The tissue at each place in the trunk. Later organs are painted over earlier ones."""
        side, rim, luck = np.abs(lateral), np.hypot(ventral, lateral), rng.random(len(axial))
        blurred = axial + rng.normal(0, 0.008, len(axial))
        types = np.where(blurred < 0.36, CODE["Head mesenchyme"], CODE["Trunk mesenchyme"])

        def paint(where: np.ndarray, name: str | None) -> None:
            types[where] = EMPTY if name is None else CODE[name]

        paint((blurred > 0.36) & (ventral > 0.05), "Lateral plate")
        paint((blurred > 0.25) & (blurred < 0.5) & (ventral > 0.05), "Pharyngeal mesoderm")
        paint((blurred < 0.4) & (rim > 0.72) & (ventral < 0.3) & (luck > 0.45), "Neural crest")
        paint(luck < 0.25, None)  # mesenchyme is loose
        paint(luck < 0.04, "Endothelium")

        last_somite = _by_stage(self.stage, 0.42, 0.6, 0.72, 0.86, 0.92)
        paraxial = np.hypot(ventral + 0.33, side - 0.56) / 0.31
        phase = (axial - 0.36) * self._length / 75 % 1 * 2 - 1
        segmented = (axial > 0.36) & (axial < last_somite)
        paint(segmented & (paraxial < 1), None)
        paint(segmented & (paraxial**4 + (phase / 0.72) ** 4 < 1), "Somite")
        paint((axial >= last_somite) & (paraxial < 1), "Presomitic mesoderm")

        behind_head = axial > 0.24
        aorta = np.hypot(ventral - 0.14, side - 0.3)
        paint(behind_head & (aorta < 0.12), "Endothelium")
        paint(behind_head & (aorta < 0.07), "Blood")
        paint(behind_head & (np.hypot(ventral - 0.02, lateral) < 0.1), "Notochord")
        gut = np.hypot((ventral - 0.46) / 0.27, lateral / np.interp(axial, (0.3, 0.5), (0.5, 0.27)))
        paint(behind_head & (gut < 1), "Hindgut")
        paint(behind_head & (gut < 1) & (blurred < 0.56), "Foregut")
        paint(behind_head & (gut < 0.4), None)

        brain = sigmoid((0.25 - axial) / 0.05)
        height = (ventral + 0.5 - 0.4 * brain) / (0.38 + 0.34 * brain)
        tube = np.hypot(height, lateral / (0.24 + 0.44 * brain))
        for name, end in (("Spinal cord", 2), ("Hindbrain", 0.35), ("Midbrain", 0.21), ("Forebrain", 0.12)):
            paint((tube < 1) & (blurred < end), name)
        paint((tube < 1) & (axial > 0.12) & (height > 0.65) & (side < 0.16), "Floor plate")
        paint((tube < 0.25 + 0.42 * brain) & (axial > 0.025), None)

        paint(rim > 0.93, "Surface ectoderm")
        paint(np.hypot((axial - 0.3) / 0.025, (ventral + 0.25) / 0.3) + 9 * (side < 0.65) < 1, "Otic placode")
        return types

    def _heart(self, rng: np.random.Generator, density: float) -> Points:
        """A tube from inflow to outflow, which loops to the embryo's right and balloons into chambers."""
        loop = _by_stage(self.heart_stage, 0.0, 0.3, 0.75, 1.0, 1.1)
        size = _by_stage(self.heart_stage, 0.55, 0.84, 1.02, 1.2, 1.3)
        arch, wave = np.sin(np.pi * _GRID), np.sin(2 * np.pi * _GRID)
        path = size * np.stack(
            [
                (80 + 100 * loop) * arch**0.8,
                290 * (_GRID - 0.5) + 85 * loop * wave,
                loop * (105 * wave - 55 * arch),
            ],
            axis=1,
        )
        balloons = sum(np.exp(-(((_GRID - centre) / 0.09) ** 2)) for centre in (0.13, 0.42, 0.63))
        radius = size * (52 + 26 * loop * balloons - 14 * sigmoid((_GRID - 0.78) / 0.04))
        tangent = np.gradient(path, _GRID, axis=0)
        speed = np.linalg.norm(tangent, axis=1)
        tangent /= speed[:, None]
        across = np.empty_like(tangent)
        carried = np.array([0.0, 0.0, 1.0])
        for index, direction in enumerate(tangent):
            carried = carried - (carried @ direction) * direction
            across[index] = carried = carried / np.linalg.norm(carried)

        n = rng.poisson(1.5 * density * np.pi * np.mean(radius**2 * speed))  # myocardium is compact
        along = _draw_along(rng, radius**2 * speed, n)
        first, second = _disc(rng, n)
        rim = np.hypot(first, second)
        types = _CHAMBERS[np.searchsorted(_CHAMBER_ENDS, along + rng.normal(0, 0.015, n))]
        types[rim < 0.58] = CODE["Endocardium"]
        lumen = rim < 0.42
        types[lumen] = np.where(rng.random(lumen.sum()) < 0.3, CODE["Blood"], EMPTY)

        alive = _smooth(_GRID, self.survival[_CHAMBERS[np.searchsorted(_CHAMBER_ENDS, _GRID)]], 0.06)
        shortened = alive.mean() ** (1 / 3)
        wall = first[:, None] * _along(along, across) + second[:, None] * _along(
            along, np.cross(tangent, across)
        )
        local = shortened * _along(along, path)
        local += np.interp(along, _GRID, radius * np.sqrt(alive / shortened))[:, None] * wall
        heading = np.interp(_HEART_LEVEL, _GRID, self._heading)
        frame = np.array(
            [[-np.sin(heading), np.cos(heading), 0], [-np.cos(heading), -np.sin(heading), 0], [0, 0, 1]]
        )
        root = self._place(np.array(_HEART_LEVEL + 0.02), np.array(1.15), np.array(0.0))
        return Points(root + local @ frame, types, 0.5 - 0.15 * along, np.tanh(local[:, 2] / 100))

    def _buds(self, rng: np.random.Generator, density: float) -> list[Points]:
        """Optic vesicles, pharyngeal arches, forelimb buds and the proepicardium, as ellipsoids."""
        late = _by_stage(self.stage, 0, 0, 0.45, 1, 1.3)
        early = _by_stage(self.stage, 0, 0.5, 0.75, 1, 1.2)
        buds = [("Proepicardium", 0.58, 1.25, 0.0, early * np.array([42, 42, 60]))]
        for side in (-1.0, 1.0):
            buds += [
                ("Optic vesicle", 0.075, 0.1, 1.08 * side, early * np.array([52, 52, 42])),
                ("Neural crest", 0.25, 1.0, 0.72 * side, early * np.array([45, 55, 42])),
                ("Limb bud", 0.63, 0.25, 1.2 * side, late * np.array([58, 85, 55])),
            ]
        parts = []
        for name, axial, ventral, lateral, radii in buds:
            n = rng.poisson(density * 4 / 3 * np.pi * radii.prod())
            ball = rng.normal(size=(n, 3))
            ball *= (np.cbrt(rng.random(n)) / np.linalg.norm(ball, axis=1))[:, None]
            centre = self._place(np.array(axial), np.array(ventral), np.array(lateral))
            positions = centre + ball * radii * np.cbrt(self.survival[CODE[name]])
            parts.append(
                Points(positions, np.full(n, CODE[name]), np.full(n, axial), np.full(n, np.tanh(lateral)))
            )
        return parts

    def _yolk_sac(self, rng: np.random.Generator, n: int) -> Points:
        """What dissection leaves of the membrane in front of the belly, with its blood islands."""
        reach = _by_stage(self.stage, 1.3, 1.3, 2.2, 2.2, 2.2)
        sheet = _by_stage(self.stage, 1, 1, 0.24, 0.2, 0.2)
        polar = np.arccos(rng.uniform(np.cos(reach), 1, n))
        around = rng.uniform(0, 2 * np.pi, n)
        shell = np.stack(
            [np.cos(polar), np.sin(polar) * np.cos(around), np.sin(polar) * np.sin(around)], axis=1
        )
        centre = sheet * np.array([150, -130, 0]) + (1 - sheet) * np.array([360, -330, 0])
        positions = centre + sheet * shell * (520, 540, 290) * rng.uniform(1 - 0.11 / sheet, 1, (n, 1))
        island = np.sin(9 * shell[:, 1]) * np.sin(7 * shell[:, 2]) > 0.75
        return Points(
            positions, np.where(island, CODE["Blood"], CODE["Yolk sac"]), np.full(n, 0.6), shell[:, 2]
        )
