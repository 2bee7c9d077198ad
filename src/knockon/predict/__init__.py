"""Predict an unseen knockout: choose real cells, edit them as counts, and move them."""

from knockon.predict.api import GeneBlindWarning, predict
from knockon.predict.explanation import Explanation, explain
from knockon.predict.settings import BASELINES, PARTS, Knockout

__all__ = ["BASELINES", "PARTS", "Explanation", "GeneBlindWarning", "Knockout", "explain", "predict"]
