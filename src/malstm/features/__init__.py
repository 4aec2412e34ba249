"""Text features that classification and clustering share."""
