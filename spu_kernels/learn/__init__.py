"""Models that are fitted on secret tables, and measures of them. See docs/learning.md."""

from spu_kernels.learn.boosting import GradientBoostingClassifier, GradientBoostingRegressor
from spu_kernels.learn.clustering import KMeans
from spu_kernels.learn.evidence import WeightOfEvidence
from spu_kernels.learn.metrics import accuracy, ks, rmse, roc_auc
from spu_kernels.learn.models import FitError
from spu_kernels.learn.regression import LinearRegression, LogisticRegression

__all__ = [
    "FitError",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "KMeans",
    "LinearRegression",
    "LogisticRegression",
    "WeightOfEvidence",
    "accuracy",
    "ks",
    "rmse",
    "roc_auc",
]
