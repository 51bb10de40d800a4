"""What a recipe would cost on an accelerator that is not there."""
