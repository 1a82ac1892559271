"""What the sections of a space have in common that run its trials as jobs."""

from abc import abstractmethod
from typing import ClassVar

from enginesweep.core.fields import Section


class LauncherSettings(Section):
    key: ClassVar[str]
    """The section's key in a space, and its name in `airflow.launchers.LAUNCHERS`."""
    reach_warning: ClassVar[str]
    """What `plan` says of a space whose jobs may not reach the store or the model."""

    @property
    @abstractmethod
    def default_queue(self) -> str:
        """A name that is equal for spaces whose jobs run on the same hardware."""
