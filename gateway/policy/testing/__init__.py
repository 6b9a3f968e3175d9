"""The test cases in policies/tests/."""
