"""All that a plugin needs: a backend, a kind of server, a launcher or a strategy of its own.

These names are public, and keep working in later releases. Their docstrings are the contracts.
docs/development/plugins.md has a package that uses them.
"""

from enginesweep.backends.interface import (
    AssumedTime,
    AutoOptions,
    Backend,
    CommandContext,
    InstallHints,
    Job,
    Preflight,
    Recipe,
    Stage,
    Usage,
)
from enginesweep.backends.programs import command as toolchain_command
from enginesweep.backends.programs import locate as locate_toolchain
from enginesweep.core.auto_options import Offer, Suggestion
from enginesweep.core.config.space import Candidate, Options, Space
from enginesweep.core.errors import BadInput, Problem, PromotionError, TrialFailure, Unavailable
from enginesweep.core.fields import Arguments, Count, Section
from enginesweep.core.hardware import Device
from enginesweep.core.launchers import JobStatus, Launcher, LauncherKind
from enginesweep.core.model import Model
from enginesweep.core.option_roles import OptionRole
from enginesweep.core.records.decisions import FileChange
from enginesweep.core.records.run import Toolchain, Trial
from enginesweep.host.processes.children import Command
from enginesweep.host.processes.children import run as run_command
from enginesweep.host.processes.ports import LOOPBACK
from enginesweep.search.interface import Converged, SearchState, Strategy, in_turn
from enginesweep.search.merit import merit
from enginesweep.servers.interface import (
    ConfigFormat,
    DeployableCandidate,
    Files,
    Rollout,
    ServerCheck,
    ServerKind,
    Target,
    as_saved,
    text_of,
)

__all__ = [
    "LOOPBACK",
    "Arguments",
    "AssumedTime",
    "AutoOptions",
    "Backend",
    "BadInput",
    "Candidate",
    "Command",
    "CommandContext",
    "ConfigFormat",
    "Converged",
    "Count",
    "DeployableCandidate",
    "Device",
    "FileChange",
    "Files",
    "InstallHints",
    "Job",
    "JobStatus",
    "Launcher",
    "LauncherKind",
    "Model",
    "Offer",
    "OptionRole",
    "Options",
    "Preflight",
    "Problem",
    "PromotionError",
    "Recipe",
    "Rollout",
    "SearchState",
    "Section",
    "ServerCheck",
    "ServerKind",
    "Space",
    "Stage",
    "Strategy",
    "Suggestion",
    "Target",
    "Toolchain",
    "Trial",
    "TrialFailure",
    "Unavailable",
    "Usage",
    "as_saved",
    "in_turn",
    "locate_toolchain",
    "merit",
    "run_command",
    "text_of",
    "toolchain_command",
]
