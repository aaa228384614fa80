"""Probabilities and thresholds, and the label noise, bias and contamination that distort them."""
