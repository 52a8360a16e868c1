"""Fitted stages as functions from one Arrow batch to another, with no Spark."""

from sparkstack.serving.loading import Predictor, load

__all__ = ["Predictor", "load"]
