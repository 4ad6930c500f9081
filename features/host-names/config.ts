import type { FieldPath } from '../../shared/config/documents.js';
import { at, FieldError, namespacesAt } from '../../shared/config/fields.js';
import type { PoolKeys } from '../../shared/config/pool-keys.js';
import { parseHostName, parseServiceKey } from '../../shared/config/values.js';
import type { ServiceKey } from '../../shared/kube/service.js';
import { isHostName, isLabelName } from '../../shared/kube/service.js';
import type { Pool } from '../../shared/model/pool.js';
import type { WithKeys } from '../../shared/schemas/validate.js';
import { InputError, quote } from '../../shared/util/errors.js';
import type { IngressOnlyKey } from './host-name.js';
import { LOCAL_DOMAIN } from './host-name.js';
import { NOT_UNDER_GATEWAY } from './problems.js';
import { routeAnnotationsAt } from './route-annotations.js';

declare module '../../shared/model/pool.js' {
  interface Pool {
    hostNames?: {
      domain: string;
      namespaces: string[];
      ingressClass?: string;
      /** `key` is its `namespace/name`. */
      gateway?: { key: string; listener?: string };
      ingressService?: ServiceKey;
      ownRoutes: boolean;
      automatic: boolean;
      clusterIssuer?: string;
      /** Missing if there are none. */
      routeAnnotations?: Record<string, string>;
    };
  }
}

const schema = {
  hostNames: {
    description: 'Gives a name to each web app whose port 80 or 443 the ingress controller holds.',
    type: 'object',
    additionalProperties: false,
    required: ['namespaces'],
    properties: {
      domain: { description: 'local, or a domain with a wildcard record.', type: 'string', default: 'local' },
      namespaces: {
        description: 'Whose Services get names. "*" is everyone.',
        type: ['string', 'array'],
        items: { type: 'string' },
      },
      ingressClass: { description: "By default the cluster's default class, or its only one.", type: 'string' },
      gateway: {
        description: 'In place of ingressClass: a Gateway, as namespace/name or namespace/name/listener.',
        type: 'string',
      },
      ingressService: {
        description: "The controller's Service, as namespace/name. By default it is found by its labels or its owner.",
        type: 'string',
      },
      ownRoutes: {
        description: "Also answer for the .local hosts of these namespaces' own routes.",
        type: 'boolean',
        default: true,
      },
      automatic: {
        description: 'With false, only a Service that asks with portlease.dev/host gets a name.',
        type: 'boolean',
        default: true,
      },
      clusterIssuer: {
        description: "The ClusterIssuer of cert-manager that gives each name's Ingress a certificate.",
        type: 'string',
      },
      routeAnnotations: {
        description: 'Put on each route that portlease makes, as for a login. TLS is then never passed through.',
        type: 'object',
        additionalProperties: { type: ['string', 'number', 'boolean'] },
      },
    },
  },
} as const;

type Written = WithKeys<typeof schema>;

const MAX_DOMAIN_LENGTH = 253 - 64;

export const hostNamesKeys: PoolKeys<Written> = {
  schema,
  namespacesIn: ({ hostNames }) => ({ 'hostNames.namespaces': hostNames?.namespaces }),
  parse: ({ hostNames }, path) => ({ hostNames: hostNames && hostNamesAt([...path, 'hostNames'], hostNames) }),
};

function hostNamesAt(path: FieldPath, written: NonNullable<Written['hostNames']>): Pool['hostNames'] {
  const { domain, namespaces, ingressClass, gateway, ownRoutes, automatic } = written;
  if (ingressClass !== undefined && gateway !== undefined)
    throw new FieldError([...path, 'gateway'], 'it takes the place of ingressClass: remove one of the two');
  const optional = <T>(
    key: 'gateway' | 'ingressClass' | 'ingressService' | 'clusterIssuer',
    parse: (text: string) => T,
  ): T | undefined => {
    const text = written[key];
    return text === undefined ? undefined : at([...path, key], () => parse(text));
  };
  const hostNames = {
    ownRoutes,
    automatic,
    gateway: optional('gateway', parseGatewayName),
    domain: at([...path, 'domain'], () => parseDomain(domain)),
    namespaces: namespacesAt([...path, 'namespaces'], namespaces),
    ingressClass: optional('ingressClass', parseClassName),
    ingressService: optional('ingressService', parseServiceKey),
    clusterIssuer: optional('clusterIssuer', parseIssuerName),
    routeAnnotations: routeAnnotationsAt([...path, 'routeAnnotations'], written.routeAnnotations),
  };
  const key = keyForIngressOnly(hostNames);
  if (key && gateway !== undefined) throw new FieldError([...path, key], NOT_UNDER_GATEWAY[key].join(': '));
  return hostNames;
}

/** A key that is set, and that a Gateway would ignore. */
export function keyForIngressOnly(hostNames: Pool['hostNames']): IngressOnlyKey | undefined {
  return (['routeAnnotations', 'clusterIssuer'] as const).find((key) => hostNames?.[key]);
}

export function parseIssuerName(value: string): string {
  const name = value.trim().toLowerCase();
  if (!isHostName(name))
    throw new InputError(`${quote(value)} is not a ClusterIssuer's name: see kubectl get clusterissuers`);
  return name;
}

/** The domain of a pool's host names. People also write it as `.local` or `*.home.example.org`. */
export function parseDomain(value: string): string {
  const domain = parseHostName(value.trim().replace(/^\*?\.(?=.)/, ''));
  if (domain.endsWith(`.${LOCAL_DOMAIN}`))
    throw new InputError(
      `most clients resolve only names directly under ${LOCAL_DOMAIN}: write that, or a domain of your own`,
    );
  if (domain.length > MAX_DOMAIN_LENGTH)
    throw new InputError(
      `a domain may have ${MAX_DOMAIN_LENGTH} characters, to leave room for a name: write a shorter one`,
    );
  return domain;
}

function parseClassName(value: string): string {
  const name = value.trim().toLowerCase();
  if (!isHostName(name)) throw new InputError(`${quote(value)} is not a class's name: see kubectl get ingressclasses`);
  return name;
}

/** One of Gateway API, and perhaps one of its listeners. */
function parseGatewayName(value: string): { key: string; listener?: string } {
  const [namespace = '', name = '', listener, extra] = value
    .toLowerCase()
    .split('/')
    .map((part) => part.trim());
  if (!isLabelName(namespace) || !isHostName(name) || !isHostName(listener ?? name) || extra !== undefined)
    throw new InputError(`${quote(value)} does not name a Gateway: write namespace/name, or namespace/name/listener`);
  return { key: `${namespace}/${name}`, listener };
}
