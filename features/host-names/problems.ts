import type { Explanation, Messages } from '../../shared/messages/explanation.js';
import type { ProblemWords } from '../../shared/messages/problems.js';
import type { Problem } from '../../shared/model/problem.js';
import { quote } from '../../shared/util/errors.js';
import { HOST } from './annotations.js';
import type { HostNameProblem, IngressOnlyKey } from './host-name.js';
import { LOCAL_DOMAIN } from './host-name.js';

declare module '../../shared/model/problem.js' {
  interface ProblemsBySource {
    hostNames: HostNameProblem;
  }
}

const CHOOSE_ANOTHER = `choose another with ${HOST}`;

export const NOT_UNDER_GATEWAY: Record<IngressOnlyKey, Explanation> = {
  clusterIssuer: [
    "under a Gateway the certificate is the listener's",
    'put cert-manager.io/cluster-issuer on the Gateway, and give it an HTTPS listener with a wildcard hostname',
  ],
  routeAnnotations: [
    'a Gateway ignores the annotations of a route',
    "attach a login to the Gateway with its controller's own policy, or write a route of your own with a filter",
  ],
};

const NO_CERTIFICATE: Record<'no-crd' | 'forbidden' | 'not-made', Explanation> = {
  'no-crd': ['cert-manager is not installed', 'install it, or remove hostNames.clusterIssuer'],
  forbidden: ["portlease may not list cert-manager's Certificates", 'run portlease install again for the rights'],
  'not-made': ['cert-manager has not taken up its Ingress', 'check that cert-manager runs, and see its log'],
};

const MESSAGES: Messages<HostNameProblem> = {
  'bad-host': ({ value, why }) => {
    const subject = `${quote(value)} in ${HOST}`;
    if (why === 'not-a-name')
      return [`${subject} is not a host name`, 'write one name of letters, digits and dashes, like "photos"'];
    if (why === 'two-names')
      return [`${subject} has more than one name`, 'give each port the same, like "http=photos, https=photos"'];
    if (why === 'two-ports')
      return [`${subject} names two ports of one scheme`, 'name at most one HTTP port and one TLS port'];
    if (why === 'unknown-port')
      return [`${subject} does not name one TCP port of this Service`, 'write it like "http=photos"'];
    return [
      `${HOST} needs a web port, and this Service has neither 80, 443 nor a single TCP port`,
      'name the port, like "8096=photos"',
    ];
  },
  'host-outside-domain': ({ name, domain }) => [
    `${name} is not ${domain === LOCAL_DOMAIN ? 'directly ' : ''}under the pool's domain ${domain}`,
    `write one such as photos.${domain}`,
  ],
  'host-not-allowed': ({ pool, namespace }) => [
    `pool ${pool} gives no host names to namespace ${namespace}`,
    "add it to the pool's hostNames.namespaces",
  ],
  'host-has-source-ranges': () => [
    'it gets no host name, since the ingress would let in more than its source ranges',
    'remove one of the two',
  ],
  'host-needs-consent': ({ ingress }) => [
    `it gets no host name unasked, since ${ingress} is open to the Internet`,
    `to open it too, set ${HOST}`,
  ],
  'host-stays-private': ({ through }) => [
    `it gets no host name, since it must stay private and the Internet may reach the ingress through ${through}`,
    'use its leased port',
  ],
  'web-port-not-ingress': ({ port, holder, ingress }) => [
    `it gets no host name, since ${port}/TCP is ${holder ? `held by ${holder}, not` : 'not held'} by the ingress ${ingress}`,
    'pin that port to the ingress',
  ],
  'local-name-on-public-ingress': ({ name, ingress }) => [
    `${name} is not routed, since ${ingress} is open to the Internet and any visitor could send that name`,
    `give the public apps a controller of their own, close that one to the Internet, or use a domain of your own`,
  ],
  'host-has-own-route': ({ route }) => [
    `it gets no host name unasked, since the ${route} leads to it and may have a login`,
    `for a second way in, set ${HOST}`,
  ],
  'too-many-routes': ({ namespace, limit }) => [
    `it gets no host name unasked, since the routes of ${namespace} have over ${limit} hosts and backends, and one may lead to it`,
    `set ${HOST}`,
  ],
  'no-tls-passthrough': ({ gateway }) =>
    gateway
      ? [
          `it gets no host name for TLS, which needs the TLSRoute CRD and a listener of ${gateway} that passes TLS through`,
          'add one on port 443 with protocol: TLS and tls.mode: Passthrough, or name an HTTP port',
        ]
      : [
          "it gets no host name for TLS, which needs an IngressRouteTCP that only the pool's Traefik serves",
          'use its leased port, or name an HTTP port',
        ],
  'tls-bypasses-annotations': () => [
    "it gets no host name for TLS, since passing TLS through would go around the pool's routeAnnotations",
    'use its leased port, or name an HTTP port',
  ],
  'not-under-gateway': ({ key, through }) => [
    `hostNames.${key} rules out names through ${through}, since ${NOT_UNDER_GATEWAY[key][0]}`,
    `set hostNames.ingressClass. Or remove that key, and ${NOT_UNDER_GATEWAY[key][1]}`,
  ],
  'no-certificate': ({ name, why }) => [
    `${name} has no certificate, since ${NO_CERTIFICATE[why][0]}`,
    NO_CERTIFICATE[why][1],
  ],
  'certificate-not-ready': ({ name, namespace, issuer, reason }) => [
    `${name} has no certificate from ${issuer} yet (${reason})`,
    `if this lasts, see kubectl -n ${namespace} describe certificaterequests,challenges`,
  ],
  'no-https-port': ({ name, ingress }) => [
    `${name} has no HTTPS, since 443/TCP is not held by the ingress ${ingress}`,
    'pin that port to the ingress',
  ],
  'no-route-crd': ({ kind }) => [
    `its host name is not routed, since the cluster has no ${kind} CRD`,
    'install that CRD again',
  ],
  'no-listener': ({ name, gateway }) => [
    `${name} is not routed, since no HTTP or HTTPS listener of ${gateway} on port 80 or 443 takes that name`,
    `add one with the hostname *.${name.slice(name.indexOf('.') + 1)}, or with none`,
  ],
  'listener-refuses': ({ name, gateway, listener, reason, detail }) => {
    const subject = `${name} is not routed, since listener ${listener.name} of ${gateway}`;
    if (reason !== 'NotAllowedByListeners')
      return [
        `${subject} reports ${reason}${detail ? ` (${detail})` : ''}`,
        `see kubectl -n ${gateway.replace('/', ' describe gateway ')}`,
      ];
    return listener.from === 'Selector'
      ? [
          `${subject} does not select this namespace (${reason})`,
          'give the namespace the labels of its allowedRoutes.namespaces.selector, or set allowedRoutes.namespaces.from to All',
        ]
      : [`${subject} admits only its own namespace (${reason})`, 'set its allowedRoutes.namespaces.from to All'];
  },
  'route-unanswered': ({ name, gateway }) => [
    `${name} is not routed, since no controller has answered for the Gateway ${gateway}`,
    'check that its controller runs. Traefik needs --providers.kubernetesgateway',
  ],
  'no-gateway': ({ asked, known }) => [
    asked
      ? `host names need the Gateway ${asked}, and there is none of that name`
      : 'host names need one Gateway, and there are several',
    known.length > 0 ? `set hostNames.gateway to one of ${known.slice(0, 5).join(', ')}` : 'create it',
  ],
  'several-controllers': ({ rivals }) => [
    `host names need one controller, and several have port 80: ${rivals.slice(0, 5).join(', ')}`,
    'set hostNames.ingressClass or hostNames.gateway to the one that is to serve them',
  ],
  'routes-unreadable': ({ kind }) => [
    `portlease can't list the kind ${kind}, so it gives no new host names`,
    "run portlease install again for the rights, and check that kind's CRD",
  ],
  'no-ingress-class': ({ asked, known }) => [
    `host names need an IngressClass, and there is ${asked ? `none named ${asked}` : known.length > 0 ? 'no single default one' : 'none that could have port 80'}`,
    known.length > 0
      ? `set hostNames.ingressClass to one of ${known.join(', ')}`
      : 'install an ingress controller or a Gateway',
  ],
  'no-ingress-service': ({ of, asked }) => [
    asked
      ? `host names need the ingress's Service, and ${asked} is no LoadBalancer Service`
      : `no LoadBalancer Service has the labels of ${of}`,
    'set hostNames.ingressService to the Service that has port 80, and hostNames.ingressClass or gateway to its controller',
  ],
  'host-in-route': ({ name, route }) => [`the name ${name} is held by the ${route}`, CHOOSE_ANOTHER],
  'host-contested': ({ name, route }) => [
    `the ${route} also claims ${name}, and may get its traffic`,
    `remove it there, or set ${HOST} to "false"`,
  ],
  'host-taken-on-lan': ({ name }) => [`another device on the network answers for ${name}`, CHOOSE_ANOTHER],
  'host-unanswered': ({ name, address }) =>
    address
      ? [`no node answers multicast DNS for ${name}`, `run portlease node on the node that has ${address}`]
      : [`the ingress has no address to give for ${name}`, 'see portlease explain for its Service'],
};

export const NO_CERTIFICATE_REASON = 'NoCertificate';

const REASONS: Partial<Record<HostNameProblem['code'], string>> = {
  'host-in-route': 'NameTaken',
  'host-taken-on-lan': 'NameTaken',
  'host-contested': 'NameContested',
  'no-certificate': NO_CERTIFICATE_REASON,
  'certificate-not-ready': NO_CERTIFICATE_REASON,
  'no-https-port': NO_CERTIFICATE_REASON,
};

/** Whether nothing is wrong: portlease withholds a name by design, or cert-manager is still at work. */
export function isExpected(problem: Problem): boolean {
  if (problem.code === 'certificate-not-ready') return !problem.hasFailed;
  return problem.code === 'host-has-own-route' || problem.code === 'host-stays-private';
}

export const hostNameProblems: ProblemWords<HostNameProblem> = {
  messages: MESSAGES,
  eventOf: (problem) => ({
    reason: REASONS[problem.code] ?? 'NoHostName',
    type: isExpected(problem) ? 'Normal' : 'Warning',
  }),
};
