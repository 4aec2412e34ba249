"""Atomic writes, locks, manifests and checksums."""
