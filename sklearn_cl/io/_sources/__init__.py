"""Resolve paths, decompress files, and split them into blocks of complete lines."""
