"""Utilities shared by all estimators: labels, validation, parameters, life cycle and scoring."""
