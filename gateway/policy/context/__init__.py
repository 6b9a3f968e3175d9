"""Cedar's `context`: the table of its keys, and the conversion of a call's arguments."""
