"""Processes, signals, files and resource limits of the operating system."""
