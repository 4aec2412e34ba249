"""The cross-encoder: a small LSTM that aligns two texts and scores what differs."""
