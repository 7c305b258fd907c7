"""Evaluates a trained agent over full episodes. Worker processes import this without torch."""
