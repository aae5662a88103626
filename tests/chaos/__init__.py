"""Runs simulated tenants against a replicated hub, injects seeded faults, and checks the recorded responses."""
