"""aiohttp's server, for stand-ins that the tests start a thousand times.

Importing aiohttp loads the system's certificates, a fifth of a start, and no stand-in needs them.
"""

import ssl

ssl.SSLContext.set_default_verify_paths = lambda _: None

from aiohttp import web as web  # noqa: E402
