"""Keyword search: the analyzer, the inverted index, term weighting and query correction."""
