"""Numeric inner loops: arrays and a seed in, arrays out."""
