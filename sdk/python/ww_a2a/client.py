"""An alias of `a2a_hub.client`."""

from a2a_hub.client import AgentClient

__all__ = ["AgentClient"]
