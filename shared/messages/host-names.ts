import { HOST } from '../annotations/names.js';
import type { HostNameProblem } from '../model/host-name.js';
import { LOCAL_DOMAIN } from '../model/host-name.js';
import { quote } from '../util/errors.js';
import type { Messages } from './explanation.js';

export function describeUrls(urls: string[]): string {
  return `it is served at ${urls.join(' and ')}`;
}

const CHOOSE_ANOTHER = `choose another with ${HOST}`;

export const HOST_NAME_MESSAGES: Messages<HostNameProblem> = {
  'bad-host': ({ value, why }) => {
    const subject = `${quote(value)} in ${HOST}`;
    if (why === 'not-a-name')
      return [`${subject} is not a host name`, 'write one name of letters, digits and dashes, like "photos"'];
    if (why === 'unknown-port')
      return [`${subject} does not name one TCP port of this Service`, 'write it like "http=photos"'];
    return [`${HOST} needs a web port, and this Service has neither 80 nor 443`, 'name the port, like "8096=photos"'];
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
  'web-port-not-ingress': ({ port, holder, ingress }) => [
    `it gets no host name, since ${port}/TCP is ${holder ? `held by ${holder}, not` : 'not held'} by the ingress ${ingress}`,
    'pin that port to the ingress',
  ],
  'no-tls-passthrough': () => [
    "it gets no host name for TLS, which needs Traefik's IngressRouteTCP",
    'use its leased port, or name an HTTP port',
  ],
  'ingress-forbidden': () => [
    'portlease may not list Ingresses, so it gives no host names',
    'run portlease install again',
  ],
  'no-ingress-class': ({ asked, known }) => [
    `host names need an IngressClass, and there is ${asked ? `none named ${asked}` : known.length > 0 ? 'no single default one' : 'none'}`,
    known.length > 0 ? `set hostNames.ingressClass to one of ${known.join(', ')}` : 'install an ingress controller',
  ],
  'no-ingress-service': ({ className, asked }) => [
    asked
      ? `host names need the ingress's Service, and ${asked} is no LoadBalancer Service`
      : `no LoadBalancer Service has the Helm labels of the IngressClass ${className}`,
    "name the ingress controller's in hostNames.ingressService",
  ],
  'host-in-ingress': ({ name, ingress }) => [`the name ${name} is held by the Ingress ${ingress}`, CHOOSE_ANOTHER],
  'host-contested': ({ name, ingress }) => [
    `the Ingress ${ingress} also claims ${name}, and may get its traffic`,
    `remove it there, or set ${HOST} to "false"`,
  ],
  'host-taken-on-lan': ({ name }) => [`another device on the network answers for ${name}`, CHOOSE_ANOTHER],
  'host-unanswered': ({ name, address }) =>
    address
      ? [
          `no node answers multicast DNS for ${name}`,
          `run portlease node where ${address} is an interface's first address`,
        ]
      : [`the ingress has no address to give for ${name}`, 'see portlease explain for its Service'],
};
