"""The work behind each function of `bbjax.api`."""
