"""Edits of a parsed English sentence: paraphrases, and changes of meaning.

A change is applied first and a paraphrase on top of it, so that a passive or a reordering occurs
as often in a duplicate as in a hard negative.
"""
