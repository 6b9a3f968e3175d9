"""Fast starts for servers that `npx` runs."""
