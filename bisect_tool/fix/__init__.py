"""`fix`: an ONNX model that equals the user's, and that the target gets right."""
