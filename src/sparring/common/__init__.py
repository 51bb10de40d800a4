"""Small tools that every layer uses: errors, seeds, retries, redaction."""
