"""Measuring a model on labeled data."""
