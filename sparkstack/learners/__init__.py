"""Learners and `Chain` steps: fit and predict on arrays, with no Spark.

Modules here import their library when they fit or predict, so that reading a config stays quick.
"""

from sparkstack.learners.base import Learner, Model, Step, Transform, from_json
from sparkstack.learners.matrix import Matrix, Target

__all__ = [
    "Learner",
    "Matrix",
    "Model",
    "Step",
    "Target",
    "Transform",
    "from_json",
]
