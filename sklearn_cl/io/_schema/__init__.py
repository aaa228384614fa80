"""Convert tables to flows: infer each column's role and type, and parse its values."""
