"""`layered`, the model behind `digits`."""
