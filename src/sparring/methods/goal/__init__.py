"""Goal-conditioned behaviour cloning on RLDS datasets and on its own episodes (SOAR)."""
