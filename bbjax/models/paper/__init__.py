"""The paper's models, and the three earlier ones of its Table 1."""
