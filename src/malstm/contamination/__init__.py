"""Finding the texts of a test set that recur in a training corpus."""
