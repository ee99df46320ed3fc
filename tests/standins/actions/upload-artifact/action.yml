name: Stand-in for actions/upload-artifact
description: Uploads a file or a folder to act's artifact server.

inputs:
  name: { description: The artifact's name., required: true }
  path: { description: One file or folder., required: true }
  retention-days: { description: Only logged. }
  include-hidden-files: { description: Whether names that start with a dot are kept., default: "false" }
  if-no-files-found: { description: "`error` fails the step.", default: warn }

outputs:
  artifact-id:
    description: As the server gave it.
    value: ${{ steps.upload.outputs.artifact-id }}

runs:
  using: composite
  steps:
    - id: upload
      shell: sh
      run: python3 -I "$GITHUB_ACTION_PATH/upload.py"
      env:
        WITH: ${{ toJSON(inputs) }}
