"""The forms that `--url` takes, and the configs that `mcp import` reads."""
