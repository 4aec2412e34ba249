"""Classification of single texts, with abstention."""
