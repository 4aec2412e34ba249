"""The training recipe of Mueller and Thyagarajan (2016)."""
