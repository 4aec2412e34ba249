"""Clustering of texts into an unknown number of groups."""
