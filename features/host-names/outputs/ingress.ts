import type { KubeIngress } from '../../../shared/kube/objects.js';
import { CLUSTER_ISSUER, ENTRY_POINTS } from '../annotations.js';
import { SECRET_SUFFIX } from '../certificates.js';
import { httpSchemeOf } from '../host-name.js';
import { configuredMetadata, lacksConfigured } from '../route-annotations.js';
import type { RouteOutput } from './route-output.js';
import { routeOutput } from './route-output.js';

/** The Ingress that sends requests for a Service's host name to its plain HTTP port. */
export const ingress: RouteOutput = {
  ...routeOutput({
    apiVersion: 'networking.k8s.io/v1',
    kind: 'Ingress',
    scheme: 'http',
    write({ name, port }, { name: host, ports, controller, routeAnnotations, certificate }, stored) {
      const backend = { service: { name, port: { number: port } } };
      const { labels, annotations } = configuredMetadata(routeAnnotations, stored);
      // A redirect to HTTPS outranks every route on `web`. But on `websecure` it would hide an app's own certificate.
      const entryPoints = ports.https ? 'web' : 'web,websecure';
      return {
        labels,
        annotations: {
          ...annotations,
          [ENTRY_POINTS]: controller.isTraefik ? entryPoints : null,
          [CLUSTER_ISSUER]: certificate?.issuer ?? null,
        },
        spec: {
          ingressClassName: controller.className,
          rules: [{ host, http: { paths: [{ path: '/', pathType: 'Prefix', backend }] } }],
          tls: certificate ? [{ hosts: [host], secretName: name + SECRET_SUFFIX }] : null,
        },
      };
    },
    // A controller writes its address in each Ingress that it has taken.
    verdictOn: ({ status }, hostName) => ({
      shownAs: httpSchemeOf(hostName),
      isLive: ((status as KubeIngress['status'])?.loadBalancer?.ingress?.length ?? 0) > 0,
    }),
  }),
  isUnsafeToKeep: lacksConfigured,
};
