"""What keeps a step running: its supervisor, its lease, and training on many hosts."""
