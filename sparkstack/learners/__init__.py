"""Learners and `Chain` steps: fit and predict on arrays, with no Spark.

Modules here import their library when they fit or predict, so that reading a config stays quick.
"""

from sparkstack.learners.base import Learner, Model, Step, Transform, from_json
from sparkstack.learners.chain import Chain
from sparkstack.learners.columns import Select
from sparkstack.learners.counts import Counts
from sparkstack.learners.leaves import Leaves
from sparkstack.learners.lgbm import LightGBM
from sparkstack.learners.linear import ElasticNet
from sparkstack.learners.matrix import Matrix, Target
from sparkstack.learners.pickling import allow_pickle
from sparkstack.learners.rates import TargetRates
from sparkstack.learners.xgb import XGBoost

__all__ = [
    "Chain",
    "Counts",
    "ElasticNet",
    "Learner",
    "Leaves",
    "LightGBM",
    "Matrix",
    "Model",
    "Select",
    "Step",
    "Target",
    "TargetRates",
    "Transform",
    "XGBoost",
    "allow_pickle",
    "from_json",
]
