"""Gives the rows of an earlier release their MACs, and reports and removes refused rows."""
