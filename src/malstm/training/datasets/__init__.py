"""Splits, label scales, vocabularies and the leakage filter."""
