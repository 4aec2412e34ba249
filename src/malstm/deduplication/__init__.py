"""Removal of duplicate texts."""
