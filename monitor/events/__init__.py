"""From columns as people log them to checked events."""
