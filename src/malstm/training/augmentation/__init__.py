"""Data augmentation: synonyms and text edits."""
