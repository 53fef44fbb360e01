"""The paper's bouncing balls: their physics, their measures and their oracle."""
