"""`llama-cpp`: GGUF engines, served by llama-server."""
