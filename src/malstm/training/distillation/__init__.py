"""Distillation from sentence-transformers teachers.

Score distillation (`score_recipe`, for `train --teacher`) fine-tunes a teacher on labeled pairs and
trains the LSTM on its pair scores. Embedding distillation (`embedding_recipe`, for `distill`)
trains the LSTM on a frozen teacher's embeddings of plain text. Both load teachers with `Teacher`
and exclude validation data with `LeakageFilter`.
"""
