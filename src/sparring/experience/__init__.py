"""Episodes in the store: writing them, finding them, and drawing batches from them."""
