"""Header and column inference."""
