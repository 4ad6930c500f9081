import type { Secret } from '../../server/own-certificate.js';
import { TLS_SECRET } from '../../server/own-certificate.js';
import type { WebhookConfiguration } from '../../server/webhook.js';
import { certificatesIn, WEBHOOK_PATH } from '../../server/webhook.js';
import type { Cluster } from '../../shared/cluster.js';
import { checkVersion } from '../../shared/kube/network.js';
import { pathOf } from '../../shared/kube/paths.js';
import { baseObjects, POLICY_NAME, serviceAccountUser } from '../install/objects.js';
import { type CheckResult, failure, failureFrom, orElse, warning } from './check.js';
import { probeWebhook } from './probe.js';

const REINSTALL = 'run portlease install';

export async function checkKubernetes({ api }: Cluster): Promise<CheckResult> {
  const complaint = await checkVersion(api);
  return complaint ? [failureFrom(complaint)] : '1.30 or later';
}

export async function checkWebhook({ api, namespace }: Cluster): Promise<CheckResult> {
  const webhook = await api.get<WebhookConfiguration>(WEBHOOK_PATH);
  if (!webhook) return [failure('the MutatingWebhookConfiguration portlease is missing', REINSTALL)];
  const logs = `see kubectl -n ${namespace} logs deployment/portlease`;
  const probe = await probeWebhook(api);
  if (!probe.called)
    return [failure("the API server can't reach the webhook, so nobody is warned of a moved port", logs)];
  if (probe.failure) return [failure(`the webhook answers, but says: ${probe.failure}`, logs)];
  if (webhook.webhooks[0].failurePolicy === 'Ignore') return 'it assigned ports to a dry run';
  return [warning("its failurePolicy would make portlease's outage the cluster's", 'set failurePolicy: Ignore')];
}

export async function checkCertificate({ api, namespace }: Cluster): Promise<CheckResult> {
  const client = (await api.get<WebhookConfiguration>(WEBHOOK_PATH))?.webhooks[0].clientConfig;
  if (!client) return 'not checked, as there is no webhook';
  if (client.url && !client.caBundle) return "the API server's own roots vouch for the webhook's URL";
  const remedy = 'start portlease with --self-signed, or have your issuer renew and inject it';
  const bundle = certificatesIn(client.caBundle);
  if (bundle.length === 0) return [failure("the webhook's caBundle has no certificate", remedy)];
  const [own] = certificatesIn((await api.get<Secret>(pathOf('Secret', namespace, TLS_SECRET)))?.data?.['tls.crt']);
  if (own && !bundle.some((each) => own.verify(each.publicKey))) {
    return [
      failure(
        `the caBundle does not vouch for the Secret ${TLS_SECRET}`,
        `${remedy}; delete that Secret if it is no longer used`,
      ),
    ];
  }
  const days = Math.floor(
    (Math.max(...(own ? [own] : bundle).map(({ validTo }) => Date.parse(validTo))) - Date.now()) / 86_400_000,
  );
  if (days < 0) return [failure('the certificate has expired', remedy)];
  return days < 14 ? [warning(`the certificate expires in ${days} days`, remedy)] : `valid for ${days} more days`;
}

interface Rule {
  apiGroups: string[];
  resources: string[];
  resourceNames?: string[];
  verbs: string[];
}

/** Asks the API server about each right that the shipped roles give. */
export async function checkRbac({ api, namespace }: Cluster): Promise<CheckResult> {
  const installed = await api.get(pathOf('ServiceAccount', namespace, 'portlease'));
  const who = installed
    ? { user: serviceAccountUser(namespace), groups: ['system:serviceaccounts', 'system:authenticated'] }
    : {};
  const asks = baseObjects(namespace).flatMap((role) =>
    ((role as { rules?: Rule[] }).rules ?? []).flatMap(({ apiGroups: [group], resources, resourceNames, verbs }) =>
      resources.flatMap((path) => {
        const [resource, subresource] = path.split('/');
        return verbs.map((verb) => ({
          verb,
          group,
          resource,
          subresource,
          name: resourceNames?.[0],
          namespace: role.metadata.namespace,
        }));
      }),
    ),
  );
  const path = pathOf(installed ? 'SubjectAccessReview' : 'SelfSubjectAccessReview');
  const answers = await Promise.all(
    asks.map((resourceAttributes) =>
      api.create<{ status: { allowed: boolean } }>(path, { spec: { ...who, resourceAttributes } }),
    ),
  );
  const lacking = asks
    .filter((_, index) => !answers[index]?.status.allowed)
    .map(({ verb, resource, subresource }) => `${verb} ${resource}${subresource ? `/${subresource}` : ''}`);
  const subject = installed ? 'the ServiceAccount portlease' : 'this user (there is no ServiceAccount portlease)';
  return orElse(
    lacking.length > 0 ? [failure(`${subject} may not: ${lacking.join(', ')}`, REINSTALL)] : [],
    `${subject} has all that it needs`,
  );
}

export async function checkPolicy(cluster: Cluster): Promise<CheckResult> {
  const { pools } = await cluster.config.get(true);
  if (!pools.some((pool) => pool.dataPlane === 'kube-proxy')) return 'no pool uses companions';
  const kinds = ['ValidatingAdmissionPolicy', 'ValidatingAdmissionPolicyBinding'] as const;
  const found = await Promise.all(kinds.map((kind) => cluster.api.get(pathOf(kind, undefined, POLICY_NAME))));
  if (found.every(Boolean)) return 'only portlease may change a companion';
  return [warning('no policy guards companions, so whoever may edit a Service could take any port', REINSTALL)];
}
