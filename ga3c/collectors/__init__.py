"""Collectors step environments with the current policy and produce batches of rollouts."""
