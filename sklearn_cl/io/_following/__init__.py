"""Follow logs that are still being written."""
