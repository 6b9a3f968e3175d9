"""The command line: one module for each noun, and a client of the admin API.

Every module here is imported for `--help`, so each imports what is slow inside its commands.
"""
