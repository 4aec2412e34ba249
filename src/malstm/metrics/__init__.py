"""Evaluation metrics on arrays."""
