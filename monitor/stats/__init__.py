"""Statistics: plain functions from summaries to intervals."""
