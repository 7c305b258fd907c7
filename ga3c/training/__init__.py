"""Starts, runs and monitors a training run."""
