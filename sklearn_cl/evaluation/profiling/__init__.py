"""Profiling of detection quality, training time and memory, with one subprocess per run."""
