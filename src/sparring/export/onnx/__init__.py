"""A policy's network as ONNX.

The converter is Sparring's own, since jax2onnx 0.20 fails on the Go, memory and plastic networks,
leaves `jax.numpy.cumsum` replaced in the process, and cannot be installed beside Orbax 0.12.
"""
