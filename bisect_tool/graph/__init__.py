"""ONNX models as graphs of named nodes: load, slice, expose, and open bodies."""
