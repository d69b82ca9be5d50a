"""What to announce, to whom, and what has been sent."""
