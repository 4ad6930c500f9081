apiVersion: v2
name: code
description: portlease's built code. Helm leaves a subchart's files out of a release's record, so it is stored only once.
type: application
version: 0.4.0
