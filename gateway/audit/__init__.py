"""The audit log: records, the chain, checkpoints, queries and verification."""
