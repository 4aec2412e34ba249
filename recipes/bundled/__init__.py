"""The recipe of the bundled bi-encoder."""
