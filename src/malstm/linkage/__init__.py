"""Linking the rows of two tables that describe the same entities."""
