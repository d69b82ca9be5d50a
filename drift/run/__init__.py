"""A run as a whole: which tables it takes, and the stages that they go through."""
