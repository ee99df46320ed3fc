name: Stand-in for actions/download-artifact
description: Unpacks one artifact from act's artifact server.

inputs:
  artifact-ids: { description: One artifact's id., required: true }
  path: { description: The folder to unpack it in., required: true }

runs:
  using: composite
  steps:
    - shell: sh
      run: python3 -I "$GITHUB_ACTION_PATH/download.py"
      env:
        WITH: ${{ toJSON(inputs) }}
