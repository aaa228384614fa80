"""Learning from rows that have no label, and a few that have. This is a monitor's model."""
