"""Conformal factuality: drop a long answer's doubtful claims, so that the rest are very likely all true.

After Mohri and Hashimoto (arXiv 2402.10978). Only `conformal_threshold` is public.
"""

from textual_bayes.factuality.conformal import conformal_threshold

__all__ = ["conformal_threshold"]
