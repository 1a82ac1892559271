"""Kinds of server config. A new one is a module and a line in KINDS."""

from enginesweep.servers import file, llama_server
from enginesweep.servers.interface import Kind

KINDS: dict[str, Kind] = {"llama-server": llama_server, "file": file}
