"""The neural network learners, with one module for each method."""
