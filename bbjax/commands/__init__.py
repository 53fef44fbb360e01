"""One module for each command. Its `run` takes the parsed flags."""
