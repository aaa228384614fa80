"""The streaming forest."""
