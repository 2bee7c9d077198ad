"""Hold out each observed knockout in turn, and score the model beside baselines and controls."""

from knockon.backtest.api import backtest
from knockon.backtest.table import Backtest, Row

__all__ = ["Backtest", "Row", "backtest"]
