import { bundle, stubs } from './bundle.mjs';
import { onlyValidators } from './schemas.mjs';

/**
 * A pod signs in with its ServiceAccount, so it needs no kubeconfig's OIDC, auth provider or SOCKS proxy.
 * @type {[RegExp, RegExp][]}
 */
const UNUSED_IN_PODS = [[/^(openid-client|jsonpath-plus|socks-proxy-agent)$/, /[\\/]client-node[\\/]/]];

/**
 * What runs in a cluster. It must stay small, for the pods' memory and for a Helm release's record.
 * @type {() => Promise<{ server: string, node: string, mdns: string }>}
 */
export async function bundleForPods() {
  const [server, node, mdns] = await Promise.all([
    bundle('cli/pod.ts', {
      alias: { 'js-yaml': './scripts/js-yaml.mjs' },
      external: ['google-auth-library'],
      plugins: [stubs(UNUSED_IN_PODS)],
    }),
    bundle('server/node/pod.ts', {
      alias: { 'multicast-dns': './mdns.cjs' },
      external: ['./mdns.cjs'],
      plugins: [onlyValidators(['usedPorts', 'routerRequest', 'mdnsRequest', 'routeNames'])],
    }),
    // A file of its own, which a node with no .local name never runs.
    bundle('multicast-dns'),
  ]);
  return { server, node, mdns };
}
