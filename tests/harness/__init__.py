"""Starts real hubs and stores, and calls their public API. The fixtures are in tests/conftest.py."""

from .agent import (
    STAMP_URI,
    Agent,
    assert_success,
    build_message,
    build_rpc_body,
    connect_agents,
    format_state,
    get_rpc_failure,
    get_stamp,
    get_state,
    get_text,
)
from .clock import advance_task_timers, format_future_time
from .hub import EXACT_MEMORY_SETTINGS, Hub, HubFactory
from .hubctl import Hubctl
from .proxy import Proxy
from .sse import Event, Stream
from .stores import Stores
from .system import BIN_DIR, ROOT, build_clean_env, find_binary, find_free_port, make_unique_name, wait_until

__all__ = [
    "BIN_DIR",
    "EXACT_MEMORY_SETTINGS",
    "ROOT",
    "STAMP_URI",
    "Agent",
    "Event",
    "Hub",
    "Hubctl",
    "HubFactory",
    "Proxy",
    "Stores",
    "Stream",
    "advance_task_timers",
    "find_binary",
    "build_clean_env",
    "connect_agents",
    "find_free_port",
    "build_message",
    "assert_success",
    "build_rpc_body",
    "format_future_time",
    "format_state",
    "get_rpc_failure",
    "get_stamp",
    "get_state",
    "get_text",
    "make_unique_name",
    "wait_until",
]
