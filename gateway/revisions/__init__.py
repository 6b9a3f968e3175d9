"""Policy revisions: the files, the child process that compiles them, and the one in force."""
