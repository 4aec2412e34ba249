"""Functions applied to sentence embeddings. They are fitted in `training.heads`."""
