name: Stand-in for an action that needs the network
description: Logs what it was asked for.

inputs:
  repository: { description: of actions/checkout }
  python-version: { description: of actions/setup-python }
  node-version: { description: of actions/setup-node }
  go-version: { description: of actions/setup-go }

runs:
  using: composite
  steps:
    - shell: sh
      run: echo "asked for" $ASKED
      env:
        ASKED: ${{ inputs.repository }} ${{ inputs.python-version }} ${{ inputs.node-version }} ${{ inputs.go-version }}
