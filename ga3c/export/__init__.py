"""A trained agent as an ONNX file, which needs neither ga3c nor torch."""
