"""Video predictors, and the parts they are made of."""
