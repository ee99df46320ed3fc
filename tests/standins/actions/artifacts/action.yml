# One action for the two, because act copies each action alone, so two could share no code.
name: Stand-in for actions/upload-artifact and actions/download-artifact
description: Uploads to act's artifact server where it is given a name, and otherwise downloads from it.

inputs:
  name: { description: The name to upload under., default: "" }
  artifact-ids: { description: The id of the one to download. Empty for all., default: "" }
  path: { description: What to upload or where to unpack., required: true }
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
      run: python3 -I "$GITHUB_ACTION_PATH/artifacts.py"
      env:
        WITH: ${{ toJSON(inputs) }}
