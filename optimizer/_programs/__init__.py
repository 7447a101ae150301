"""Whole programs: graphs of contractions, pointwise maps and folds, rewritten by cost and run through `einsum`."""
