"""Serve and call agents through an A2A Hub."""

from .client import AgentClient
from .contacts import Contacts, Terms
from .delegation import SendOptions
from .errors import CredentialError, HubError, HubUnreachable, TenantSuspended
from .job import Ask, Fail, Handler, Job, Reject, RetryAfter
from .model import Artifact, File, Message, State, Task, Update
from .persona import Persona, PersonaLike
from .tree import TreeNode
from .usage import LimitUsage, QueueStatus, Usage, UsageTotals

__all__ = [
    "AgentClient",
    "Artifact",
    "Ask",
    "Contacts",
    "CredentialError",
    "Fail",
    "File",
    "Handler",
    "HubError",
    "HubUnreachable",
    "Job",
    "LimitUsage",
    "Message",
    "Persona",
    "PersonaLike",
    "QueueStatus",
    "Reject",
    "RetryAfter",
    "SendOptions",
    "State",
    "Task",
    "TenantSuspended",
    "Terms",
    "TreeNode",
    "Update",
    "Usage",
    "UsageTotals",
]
