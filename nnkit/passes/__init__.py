"""Shape inference, and the passes that turn a core graph into one that runs fast."""
