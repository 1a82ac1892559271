"""The entry point that loads `plugins/` wherever the package is installed."""

import runpy
from pathlib import Path

from airflow import settings as airflow_settings
from enginesweep.host import settings

_FILE_NAME = "enginesweep_plugin.py"

# Airflow skips what is no plugin, and would report a second copy as an error.
Plugin = None
if not Path(airflow_settings.PLUGINS_FOLDER or "", _FILE_NAME).exists():
    _file = settings.bundled("plugins") / _FILE_NAME
    Plugin = runpy.run_path(str(_file), run_name=__name__)["Plugin"]
