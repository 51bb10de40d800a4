"""A sweep: rounds of ordinary lines, with a decision after each."""
