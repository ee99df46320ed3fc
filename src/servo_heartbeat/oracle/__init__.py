"""The project's own judge, `oracle.sh`: its contract, and what a run of it says."""
