setup: make setup

# What a release ships or installs, and the stand-ins that the tests are measured against.
protect:
  - .ci/**
  - action.yml
  - composite/**
  - Dockerfile
  - requirements.lock
  - src/servo_heartbeat/agents/pins/**
  - tests/standins/**
