"""Reports and other results, drawn for people."""
