"""`cedargate policy`: check, test, apply and explain the policy."""
