"""Reads the files of a revision into rules, entities and profiles."""
