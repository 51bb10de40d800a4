"""`sparring device-check`: each method on this machine's accelerators, beside its CPU."""
