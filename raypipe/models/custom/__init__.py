"""The user's own LightningModule."""
