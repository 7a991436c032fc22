"""The command: drafting, checking, running and publishing."""
