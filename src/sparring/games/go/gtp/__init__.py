"""The Go Text Protocol, as a client and as a server."""
