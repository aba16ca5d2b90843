"""A study's CSV files, saved figures, HTML report and output for print."""
