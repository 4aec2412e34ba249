"""The recipe of the bundled cross-encoder. README.md describes its stages."""
