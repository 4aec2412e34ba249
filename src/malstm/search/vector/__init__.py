"""Flat and IVF-PQ indexes over embeddings."""
