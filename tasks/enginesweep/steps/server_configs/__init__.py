"""What a candidate means for the configs of the production servers."""
