"""Videos: simulated, packaged with TFDS, or read from users' files."""
