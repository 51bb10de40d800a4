"""`sparring serve`: a line's champion behind the Open Inference Protocol."""
