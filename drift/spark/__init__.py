"""Spark itself: Java, the jars and the session."""
