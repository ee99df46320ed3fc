name: Stand-in for actions/download-artifact
description: Unpacks one artifact, or all, from act's artifact server.

inputs:
  artifact-ids: { description: One artifact's id. Empty for all., default: "" }
  path: { description: The folder to unpack it in., required: true }

runs:
  using: composite
  steps:
    - shell: sh
      run: python3 -I "$GITHUB_ACTION_PATH/download.py"
      env:
        WITH: ${{ toJSON(inputs) }}
