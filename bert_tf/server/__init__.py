"""The local server: TF Serving's protocol, the batcher and the page."""
