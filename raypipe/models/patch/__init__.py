"""A decoder-only transformer over patches of the target."""
