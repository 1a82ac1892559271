"""The load generator, which measures every server that speaks the OpenAI API."""
