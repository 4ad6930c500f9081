#!/usr/bin/env bash
# Runs portlease as Cloud Run functions for one GKE cluster. It is safe to run again.
set -euo pipefail

usage() {
  cat <<'END'
Usage: deploy.sh --project ID --location ZONE_OR_REGION --cluster NAME [--dry-run]
       deploy.sh --stage FOLDER

  --dry-run   print each command and run none
  --stage     only write the folder that would be uploaded
END
}
fail() { echo "deploy.sh: $1" >&2; exit "${2:-1}"; }

package=$(cd "$(dirname "$0")/../.." && pwd)
namespace=${PORTLEASE_NAMESPACE:-portlease-system}
project='' location='' cluster='' stage='' dry_run=''
while [ $# -gt 0 ]; do
  case $1 in
    --project | --location | --cluster | --stage)
      [ $# -ge 2 ] || fail "$1 needs a value" 2
      printf -v "${1#--}" %s "$2"
      shift ;;
    --dry-run) dry_run=1 ;;
    -h | --help) usage; exit ;;
    *) usage >&2; exit 2 ;;
  esac
  shift
done

# The bundle, and a package.json whose one dependency is the framework.
write_source() {
  [ -f "$package/dist/functions/index.cjs" ] || fail "the functions are not built: run npm ci in $package"
  mkdir -p "$1"
  cp "$package"/dist/functions/*.cjs "$1"
  node -e '
    const { version, dependencies: all } = require(process.argv[1]);
    const framework = "@google-cloud/functions-framework";
    const dependencies = { [framework]: all[framework] };
    console.log(JSON.stringify({ name: "portlease-functions", version, main: "index.cjs", dependencies }, null, 2));
  ' "$package/package.json" >"$1/package.json"
}
if [ -n "$stage" ]; then write_source "$stage"; exit; fi

for name in project location cluster namespace; do
  [[ ${!name} =~ ^[a-z][-a-z0-9]*$ ]] || fail "the $name must be given, in lower-case letters, digits and dashes: see --help" 2
done
for program in gcloud gke-gcloud-auth-plugin kubectl node; do
  [ -n "$dry_run" ] || command -v $program >/dev/null || fail "$program is not on the PATH: install it, and run this again"
done
region=$(sed -E 's/-[a-z]$//' <<<"$location")
account=portlease@$project.iam.gserviceaccount.com
builder=portlease-build@$project.iam.gserviceaccount.com
prefix=portlease-${cluster:0:24}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# A prompt would wait unseen where a command's output is dropped.
export CLOUDSDK_CORE_DISABLE_PROMPTS=1 CLOUDSDK_CORE_PROJECT=$project KUBECONFIG=$work/kubeconfig

run() {
  if [ -n "$dry_run" ]; then printf '%q ' "$@"; echo; else "$@"; fi
}
# For a command that needs a new API, account or role, which Google takes a minute or two to make known everywhere.
patiently() {
  local seconds
  for seconds in 10 40 90; do
    run "$@" && return
    echo "deploy.sh: trying that again in $seconds s" >&2
    sleep $seconds
  done
  run "$@"
}
# ask PLACEHOLDER COMMAND...: the command's output, or the placeholder in a dry run.
ask() {
  if [ -n "$dry_run" ]; then echo "$1"; else "${@:2}"; fi
}
exists() { [ -z "$dry_run" ] && gcloud "$@" >/dev/null 2>&1; }
# The verb that makes a thing, or changes it if this describe command finds it.
verb_for() { if exists "$@"; then echo update; else echo create; fi; }
apply() {
  if [ -n "$dry_run" ]; then echo "kubectl apply -f - <<'END'"; cat; echo END; else kubectl apply -f -; fi
}
url_of() { ask "https://$prefix-$1.invalid" gcloud functions describe "$prefix-$1" --region="$region" --format='value(serviceConfig.uri)'; }
describe_cluster() { gcloud container clusters describe "$cluster" --location="$location" --format="value($1)"; }

# make_account EMAIL ROLE...
make_account() {
  local role
  exists iam service-accounts describe "$1" || patiently gcloud iam service-accounts create "${1%@*}"
  for role in "${@:2}"; do
    patiently gcloud projects add-iam-policy-binding "$project" --member="serviceAccount:$1" --role="roles/$role" --condition=None
  done
}

run gcloud services enable {iam,cloudresourcemanager,container,cloudfunctions,run,cloudbuild,artifactregistry}.googleapis.com \
  {pubsub,logging,cloudscheduler,secretmanager}.googleapis.com
make_account "$account" container.clusterViewer
# In a new project, the default build account may have no role at all.
make_account "$builder" logging.logWriter artifactregistry.writer storage.objectViewer

if ! exists secrets describe "$prefix-webhook"; then
  node -e 'process.stdout.write(require("crypto").randomBytes(24).toString("hex"))' >"$work/secret"
  patiently gcloud secrets create "$prefix-webhook" --data-file="$work/secret"
fi
patiently gcloud secrets add-iam-policy-binding "$prefix-webhook" --member="serviceAccount:$account" --role=roles/secretmanager.secretAccessor

# The functions get the RBAC, and the permission to write companions, that the ServiceAccount has in a cluster.
run gcloud container clusters get-credentials "$cluster" --location="$location"
{
  printf 'apiVersion: v1\nkind: Namespace\nmetadata: { name: portlease-system }\n---\n'
  cat "$package/deploy/chart/base/rights.yaml"
  echo ---
  cat "$package/deploy/chart/base/rights-publish.yaml"
  echo ---
  cat "$package/deploy/chart/base/policy.yaml"
} | sed -e "s/{ kind: ServiceAccount, .*}/{ kind: User, apiGroup: rbac.authorization.k8s.io, name: $account }/" \
  -e "s/in \['system:serviceaccount/in ['$account', 'system:serviceaccount/" -e "s/portlease-system/$namespace/g" | apply

cat >"$work/env.yaml" <<END
PORTLEASE_NAMESPACE: "$namespace"
PORTLEASE_CLUSTER: "$project/$location/$cluster"
PORTLEASE_GKE_ENDPOINT: "$(ask ENDPOINT describe_cluster endpoint)"
PORTLEASE_GKE_CA: "$(ask CA describe_cluster masterAuth.clusterCaCertificate)"
END
write_source "$work/source"
deploy() {
  patiently gcloud functions deploy "$prefix-$1" --gen2 --region="$region" --runtime=nodejs24 --source="$work/source" \
    --entry-point="$1" --trigger-http --service-account="$account" --env-vars-file="$work/env.yaml" \
    --build-service-account="projects/$project/serviceAccounts/$builder" \
    --memory=512Mi --cpu=1 --concurrency=64 --max-instances=3 "${@:2}"
}
# The API server sends a webhook no credentials, so these two are open, with a secret in their paths.
deploy assign-ports --allow-unauthenticated --min-instances=1 --set-secrets="PORTLEASE_WEBHOOK_SECRET=$prefix-webhook:latest"
deploy check-config --allow-unauthenticated --set-secrets="PORTLEASE_WEBHOOK_SECRET=$prefix-webhook:latest"
for name in status-sync release-on-delete sweep; do
  deploy $name --no-allow-unauthenticated --timeout=300s
  run gcloud functions add-invoker-policy-binding "$prefix-$name" --region="$region" --member="serviceAccount:$account"
done
# Cloud Run's own request log would hold the path, and so the secret.
exclude() {
  local exclusion="name=$prefix-$1,filter=log_id(\"run.googleapis.com/requests\") AND resource.labels.service_name=\"$prefix-$2\""
  ask '' gcloud logging sinks describe _Default --format='value(exclusions[].name)' | grep -F "$prefix-$1" >/dev/null ||
    run gcloud logging sinks update _Default --add-exclusion="$exclusion"
}
exclude path assign-ports
exclude config-path check-config

# route FUNCTION METHODS: a log sink, a topic and a push subscription, from the cluster's audit log to the function.
route() {
  local name=$prefix-$1 filter='log_id("cloudaudit.googleapis.com/activity") AND resource.type="k8s_cluster"'
  filter+=" AND resource.labels.cluster_name=\"$cluster\" AND resource.labels.location=\"$location\""
  filter+=" AND protoPayload.methodName=~\"^io[.]k8s[.]core[.]v1[.]services[.]($2)\$\""
  exists pubsub topics describe "$name" || run gcloud pubsub topics create "$name"
  run gcloud logging sinks "$(verb_for logging sinks describe "$name")" "$name" \
    "pubsub.googleapis.com/projects/$project/topics/$name" --log-filter="$filter"
  patiently gcloud pubsub topics add-iam-policy-binding "$name" --role=roles/pubsub.publisher \
    --member="$(ask SINK_WRITER gcloud logging sinks describe "$name" --format='value(writerIdentity)')"
  exists pubsub subscriptions describe "$name" ||
    run gcloud pubsub subscriptions create "$name" --topic="$name" --push-endpoint="$(url_of "$1")" \
      --push-auth-service-account="$account" --ack-deadline=120 --min-retry-delay=2s --message-retention-duration=10m \
      --expiration-period=never
}
route status-sync 'create|update|patch|status[.]update|status[.]patch'
route release-on-delete 'delete|deletecollection'
run gcloud scheduler jobs "$(verb_for scheduler jobs describe "$prefix" --location="$region")" http "$prefix" \
  --location="$region" --schedule='* * * * *' --http-method=POST --uri="$(url_of sweep)" --oidc-service-account-email="$account"

secret=$(ask SECRET gcloud secrets versions access latest --secret="$prefix-webhook")
# register FUNCTION FILE
register() {
  sed -e '/^ *# /d' -e '/^      service:$/,/^        port:/d' -e "s|^        path: .*|      url: $(url_of "$1")/$1/$secret|" \
    -e "s/system:serviceaccount:portlease-system:portlease/$account/" -e "s/portlease-system/$namespace/g" "$package/$2" | apply
}
register assign-ports webhook-config.yaml
register check-config deploy/chart/config-webhook.yaml
