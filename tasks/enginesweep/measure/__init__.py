"""The load generator: one ruler for every server that speaks the OpenAI API."""
