"""Fine-tuning on labeled rows, the default recipe."""
