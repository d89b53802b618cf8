"""The batchwell service. Run it with `batchwell serve`."""
