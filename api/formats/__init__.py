"""Reports, graphs and results as text, HTML and pictures. What comes from the source stays text in each."""
