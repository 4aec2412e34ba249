"""Decoding, decompression and one module per file format."""
