"""What every protocol provides."""

from abc import ABC, abstractmethod
from typing import ClassVar

from knockon.data.experiment import Experiment
from knockon.result import Result
from knockon.runtime import LOCAL, Runtime


class Protocol(ABC):
    """A way of scoring, prepared on one truth.

    A subclass's own options are further keyword arguments of `__init__`, which does the work on
    the truth and refuses a truth that it cannot score. `score` may be called from several threads.
    """

    name: ClassVar[str]
    version: ClassVar[str]
    floor: ClassVar[float] = 0.0
    """The score of the protocol's own do-nothing reference."""
    top: ClassVar[float] = 1.0
    own_scale_rule: ClassVar[bool] = False
    """Whether it takes stored values, submitted controls included, and has its own rule for their scale."""

    def __init__(self, truth: Experiment, *, seed: int = 0, runtime: Runtime = LOCAL) -> None:
        self.truth, self.seed, self.runtime = truth, seed, runtime

    @staticmethod  # noqa: B027
    def vet(truth: Experiment, prediction: Experiment) -> None:
        """Refuse at a glance a prediction that cannot be scored, before long work on the truth."""

    @abstractmethod
    def score(self, prediction: Experiment) -> Result:
        """Score a prediction that has the truth's genes and populations, in the truth's order."""
