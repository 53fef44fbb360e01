"""The paper's bouncing balls: their physics, their metrics and their oracle."""
