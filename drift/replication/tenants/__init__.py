"""`combine_as`: the same table of many databases, in one target."""
