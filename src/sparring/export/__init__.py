"""A policy in forms that need no Sparring: StableHLO and ONNX."""
