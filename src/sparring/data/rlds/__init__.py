"""Episodes in RLDS, as TensorFlow Datasets (TFDS) stores them, without TensorFlow."""
