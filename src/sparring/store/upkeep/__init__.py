"""Looking after a line: moving its champion, verifying it, pruning it."""
