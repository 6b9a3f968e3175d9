"""A copy of the whole database, in a form that either kind of database can be filled from."""
