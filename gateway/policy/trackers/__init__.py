"""What trackers mean: the calls that they count, and the figures that rules read of them."""
