"""TFDS's feature connectors, imported so that they never reach for the network."""

import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

# Some releases look datasets up in a public bucket, and there is no public switch.
gcs_utils._is_gcs_disabled = True

connectors = tfds.features
