"""Fitting the network of record linkage."""
