"""Implementations of `EnvBatch`: plain environments, a vector environment, the maze kernel."""
