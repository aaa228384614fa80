"""Drift tests: concept drift, alarm-rate changes, feature drift and domain shift."""
