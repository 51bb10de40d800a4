"""The six stages, as plain functions that name no method and no orchestrator."""
