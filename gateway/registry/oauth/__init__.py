"""OAuth towards remote servers."""
