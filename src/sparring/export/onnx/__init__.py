"""A policy's network as ONNX.

The converter is Sparring's own, since jax2onnx cannot be installed beside Orbax 0.12.
"""
