import type { Kind } from '../../shared/kube/paths.js';
import type { ServiceKey } from '../../shared/kube/service.js';

/** The domain that multicast DNS serves. */
export const LOCAL_DOMAIN = 'local';

export type Scheme = 'http' | 'https';
export const WEB_PORTS: Record<Scheme, number> = { http: 80, https: 443 };
export const SCHEMES = ['http', 'https'] as const;

export function isWebPort(port: number): boolean {
  return Object.values(WEB_PORTS).includes(port);
}

/** A LoadBalancer Service of the ingress controller. */
export interface IngressService {
  key: ServiceKey;
  /** The addresses and host names in its status. */
  shown: string[];
  families: string[];
  selector?: Record<string, string>;
  /** Until when it asks for the router. */
  publicUntil: number;
  /** With a `loadBalancerClass`, ServiceLB does not serve it. */
  hasClass: boolean;
  /** Those of 80 and 443 on which its status says that it answers. */
  webPorts: number[];
  /** Set once it is known that another load balancer has given it addresses that no node and no pool has. */
  isOffNodes?: boolean;
}

/** A Gateway's listener, as far as it bears on where a route can attach. */
export interface Listener {
  name: string;
  /** What a client speaks to it. */
  scheme: Scheme;
  /** The kind of route that it takes. */
  takes: 'HTTPRoute' | 'TLSRoute';
  port: number;
  hostname?: string;
  /** Its `allowedRoutes.namespaces.from`. */
  from: string;
}

/** What routes a pool's names: an ingress controller, or a Gateway. */
export interface IngressController {
  /** The kind of route to write for each scheme that it can serve. */
  routeKinds: Partial<Record<Scheme, Kind>>;
  /** One of these two says where those routes attach. */
  className?: string;
  gateway?: { key: string; listeners: Listener[] };
  isTraefik: boolean;
  /** The class of an IngressRouteTCP that it serves and no other controller does, or `''` for no class. */
  tlsRouteClass?: string;
  /** The routes that it serves: Ingresses and Traefik's own by their class, which is `''` for none, and the rest by Gateway. */
  serves: { ingressClasses: string[]; traefikClasses: string[]; gateways: string[] };
  services: IngressService[];
  pods: { namespace?: string; labels: Record<string, string> }[];
  /** Every LoadBalancer Service that leads to its pods. A mapping of any of them makes it public. */
  controllerServices: IngressService[];
}

export type IngressOnlyKey = 'clusterIssuer' | 'routeAnnotations';

/** Why a pool's names have no ingress controller to lead to. */
export type IngressFault =
  | { code: 'routes-unreadable'; kind: string }
  | { code: 'no-ingress-class'; asked?: string; known: string[] }
  /** Each of `rivals` is as in "the IngressClass traefik". */
  | { code: 'several-controllers'; rivals: string[] }
  | { code: 'no-gateway'; asked?: string; known: string[] }
  | { code: 'not-under-gateway'; key: IngressOnlyKey; through: string }
  /** `of` is as in "the IngressClass traefik". */
  | { code: 'no-ingress-service'; of: string; asked?: ServiceKey };

/** A Service's name, and how the ingress controller sends it there. */
export interface HostName {
  name: string;
  /** The Service's own TCP port for each scheme. */
  ports: Partial<Record<Scheme, number>>;
  /** Under a Gateway: the listeners that the route for each of those ports attaches to. */
  listeners: Partial<Record<Scheme, Listener[]>>;
  controller: IngressController;
  ingress: IngressService;
  /** Another device answers for it. The Service keeps its claim, and has no route meanwhile. */
  isTakenOnLan: boolean;
  /** Whether it may answer visitors from the Internet, should the controller become public. */
  mayBePublic: boolean;
  /** It is a controller's own Service, whose addresses others copy from its status. */
  isOfController: boolean;
  routeAnnotations?: Record<string, string>;
  /** Set if its Ingress asks cert-manager for one. With no `problem` it is ready. */
  certificate?: { issuer: string; problem?: CertificateProblem };
}

/** Why a name that should have a certificate is shown as `http://`. */
export type CertificateProblem = { name: string } & (
  | { code: 'certificate-not-ready'; namespace: string; issuer: string; reason: string; hasFailed: boolean }
  | { code: 'no-certificate'; why: 'no-crd' | 'forbidden' | 'not-made' }
  | { code: 'no-https-port'; ingress: ServiceKey }
);

export type HostNameProblem =
  | IngressFault
  | CertificateProblem
  | { code: 'bad-host'; value: string; why: 'not-a-name' | 'two-names' | 'unknown-port' | 'two-ports' | 'no-web-port' }
  | { code: 'host-outside-domain'; name: string; domain: string }
  | { code: 'host-not-allowed'; pool: string; namespace: string }
  | { code: 'host-has-source-ranges' }
  | { code: 'host-stays-private'; through: string }
  | { code: 'host-needs-consent'; ingress: ServiceKey }
  | { code: 'web-port-not-ingress'; port: number; holder?: ServiceKey; ingress: ServiceKey }
  | { code: 'no-route-crd'; kind: string }
  | { code: 'no-tls-passthrough'; gateway?: string }
  | { code: 'tls-bypasses-annotations' }
  | { code: 'no-listener'; name: string; gateway: string }
  /** `reason` and `detail` are the Gateway's own, if it has seen the route. */
  | { code: 'listener-refuses'; name: string; gateway: string; listener: Listener; reason: string; detail?: string }
  | { code: 'route-unanswered'; name: string; gateway: string }
  | { code: 'local-name-on-public-ingress'; name: string; ingress: ServiceKey }
  | { code: 'host-has-own-route'; route: string }
  | { code: 'too-many-routes'; namespace: string; limit: number }
  | { code: 'host-in-route'; name: string; route: string }
  | { code: 'host-contested'; name: string; route: string }
  | { code: 'host-taken-on-lan'; name: string }
  | { code: 'host-unanswered'; name: string; address?: string };

export function isLocalName(name: string): boolean {
  return name.endsWith(`.${LOCAL_DOMAIN}`);
}

/** The name, unless another device has it. */
export function routed(hostName: HostName | undefined): HostName | undefined {
  return hostName?.isTakenOnLan ? undefined : hostName;
}

/** The URL of each port that the name serves, by `portName`. The port for plain HTTP comes first. */
export function urlsOf(given: HostName | undefined): Map<string, string> {
  const urls = new Map<string, string>();
  const hostName = routed(given);
  if (!hostName) return urls;
  const { name, ports } = hostName;
  if (ports.http) urls.set(`${ports.http}/TCP`, `${httpSchemeOf(hostName)}://${name}`);
  if (ports.https) urls.set(`${ports.https}/TCP`, `https://${name}`);
  return urls;
}

/** The scheme by which a browser reaches the app's plain HTTP port. Where TLS is passed through, 443 leads to its other port. */
export function httpSchemeOf({ name, ports, listeners, certificate }: HostName): Scheme {
  if (certificate && !certificate.problem && !ports.https) return 'https';
  return schemeThrough(listeners.http ?? [], name) ?? 'http';
}

/** The scheme to show for a name on these listeners. No public certificate covers `.local`, unless one is meant for it. */
export function schemeThrough(listeners: Listener[], name: string): Scheme | undefined {
  const isCertified = ({ scheme, hostname }: Listener): boolean =>
    scheme === 'https' && (hostname !== undefined || !isLocalName(name));
  return (listeners.find(isCertified) ?? listeners.find(({ scheme }) => scheme === 'http') ?? listeners[0])?.scheme;
}
