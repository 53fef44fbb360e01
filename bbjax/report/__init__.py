"""Figures, animations and the page that holds them."""
