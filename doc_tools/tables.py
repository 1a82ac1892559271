"""The functions that a page of the manual can call to get a table from the code.

A page has two markers, each on a line of its own, and cog writes the table between them:

    <!-- [[[cog keys("promote.watch") ]]] -->
    <!-- [[[end]]] -->

`make docs-tables` writes all tables anew, and `make docs` fails if one is stale.
"""

from doc_tools.backend_tables import (
    backend_keys,
    backend_options,
    neuron_chips,
    neuron_failures,
    tensorrt_llm_options,
    tensorrt_llm_overrides,
    tensorrt_llm_rules,
)
from doc_tools.command_tables import commands, exit_statuses, flags, settings
from doc_tools.hardware_tables import accelerators, instances
from doc_tools.key_tables import hardware_keys, keys, notifier_keys, server_keys
from doc_tools.metric_tables import metrics, objectives, tool_fields

__all__ = [
    "accelerators",
    "backend_keys",
    "backend_options",
    "commands",
    "exit_statuses",
    "flags",
    "hardware_keys",
    "instances",
    "keys",
    "metrics",
    "neuron_chips",
    "neuron_failures",
    "notifier_keys",
    "objectives",
    "server_keys",
    "settings",
    "tensorrt_llm_options",
    "tensorrt_llm_overrides",
    "tensorrt_llm_rules",
    "tool_fields",
]
