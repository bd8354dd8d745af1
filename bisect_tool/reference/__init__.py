"""What the target is compared with: onnxruntime unoptimised, other witnesses, and torch."""
