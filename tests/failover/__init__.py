"""Tests of the hub's connections to Postgres and Redis, and the replicated servers that the fault test also uses."""
