#!/usr/bin/env bash
# Prints both webhook configurations for the route of the Knative Service assign-ports:
#   webhooks.sh https://ROUTE SECRET | kubectl apply -f -
set -euo pipefail
package=$(cd "$(dirname "$0")/../.." && pwd)
[[ $# = 2 && $1 =~ ^https://[-a-zA-Z0-9.:]+$ && $2 =~ ^[a-zA-Z0-9]+$ ]] ||
  { echo 'Usage: webhooks.sh https://ROUTE SECRET, with no path after the route, and a secret of letters and digits' >&2; exit 2; }

for file in webhook-config.yaml deploy/chart/config-webhook.yaml; do
  echo ---
  sed -e '/^ *# /d' -e '/^      service:$/,/^        port:/d' -e "s|^        path: \(.*\)|      url: $1\1/$2|" "$package/$file"
done
