"""Groups of runs: planning them, running them, and setting them side by side."""
