"""What all records have in common."""

from datetime import UTC, datetime

from pydantic import BaseModel, ConfigDict, Field

FORMAT_VERSION = 2


def now() -> datetime:
    return datetime.now(UTC)


class Part(BaseModel):
    """A value that is stored only inside a record."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")


class Record(Part):
    """A value that is stored under a key of its own. A bare one only marks a fact."""

    format_version: int = FORMAT_VERSION
    created_at: datetime = Field(default_factory=now)
