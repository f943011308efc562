"""One module per command. Nothing else reads flags."""
