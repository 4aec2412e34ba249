"""Model serialization and Hub download."""
