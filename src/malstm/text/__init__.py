"""Text repair, normalization and tokenization."""
