"""One thin KFP component for each stage."""
