"""The command line: absl flags in, one call of `bbjax.api` out."""
