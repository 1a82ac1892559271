"""Where production's own metrics are, for the sections that read them."""

from urllib.parse import urlsplit

from pydantic import field_validator

from enginesweep.core.fields import Section, VariableName


class PrometheusAccess(Section):
    """Which series to read from a Prometheus, and as whom."""

    selector: str = ""
    """These label matchers, such as `model_name="chat"`, pick this deployment's series. Default:
    all series."""
    token_env: VariableName | None = None
    """The variable of this name holds a bearer token, or `user:password`."""

    @field_validator("selector")
    @classmethod
    def _without_braces(cls, selector: str) -> str:
        selector = selector.strip()
        return selector[1:-1] if selector[:1] + selector[-1:] == "{}" else selector


def prometheus_url(url: str) -> str:
    """Returns the address without its last slash. One with a login is refused: it is stored."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("needs Prometheus's address, such as http://127.0.0.1:9090.")
    if parts.username is not None or parts.query:
        raise ValueError(
            "needs the address alone. Put a token, or user:password, in the variable that "
            "'token_env' names."
        )
    return url.rstrip("/")
