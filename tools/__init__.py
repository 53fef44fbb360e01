"""Programs that write the tables of the docs from the files in results/."""
