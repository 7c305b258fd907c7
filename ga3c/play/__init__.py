"""Renders a trained agent's episodes as frames, for a window or a video."""
