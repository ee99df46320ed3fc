"""`heartbeat init`: looks at a project, and writes its oracle, manifest, config and workflow."""
