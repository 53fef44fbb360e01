"""Programs that keep scores in results/, and make the manual's tables and plots of them."""
