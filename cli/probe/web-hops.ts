import { assignedUrls, declaredScheme, hostRequestOf } from '../../features/host-names/annotations.js';
import { describeRoute } from '../../features/host-names/routes/route.js';
import { grantsOf } from '../../server/views/served-by.js';
import { ASSIGNED_POOL, OUTPUT_SUFFIX } from '../../shared/annotations/names.js';
import type { Service } from '../../shared/kube/objects.js';
import { annotationOf, keyOf, portsOf } from '../../shared/kube/service.js';
import type { Finding } from '../../shared/messages/finding.js';
import { failed } from '../../shared/messages/finding.js';
import type { Grant } from '../../shared/model/ports.js';
import { portName } from '../../shared/model/ports.js';
import { endpoint } from '../../shared/util/ip.js';
import type { Subject } from './hop.js';
import { siteHops } from './ingress-hops.js';
import { visit } from './page.js';
import { whyDeadEnd } from './redirects.js';
import { HANGS } from './silence-causes.js';
import type { Site } from './site.js';

/** Loads each web port of a Service: by its URL if it has one, and otherwise on `atHome`, where its ports answer. */
export async function webHops(
  subject: Subject,
  resolved: Map<string, string>,
  atHome: string | undefined,
): Promise<Finding[]> {
  const urls = assignedUrls(subject.service);
  const hops = grantsOf(subject.service).map(async (grant) => {
    const text = urls.get(portName(grant));
    if (!text) return atHome ? unnamedHops(subject, grant, atHome) : [];
    const url = new URL(text);
    // The controller may serve the name over HTTPS too, and that is what the user's browser was given.
    if (subject.typed?.protocol === 'https:' && subject.typed.host === url.host && urls.size === 1)
      url.protocol = 'https:';
    return siteHops(siteOf(subject, grant, url, resolved.get(url.hostname) ?? '', atHome));
  });
  return (await Promise.all(hops)).flat();
}

function siteOf(
  { service, backends, around }: Subject,
  grant: Grant,
  url: URL,
  address: string,
  atHome = address,
): Site {
  const key = keyOf(service);
  const { controller } = around.controllerFor(url.hostname, annotationOf(service, ASSIGNED_POOL)) ?? {};
  const scheme = schemeOfApp(service, grant, url);
  const kind = controller?.routeKinds[scheme];
  const route = kind && around.state?.routing?.routes.named(kind, key + OUTPUT_SUFFIX);
  const routeName = `the ${route ? describeRoute(route) : `${kind ?? 'route'} ${key}${OUTPUT_SUFFIX}`}`;
  const app = { service, backends, grant, protocol: `${scheme}:`, address: atHome };
  return { url, address, routeName, route, controller, app, around };
}

/** A Gateway may end TLS for an app that speaks plain HTTP. */
function schemeOfApp(service: Service, { port }: Grant, url: URL): 'http' | 'https' {
  const request = hostRequestOf(service);
  const isPlain = url.protocol === 'http:' || (request && 'ports' in request && request.ports.http === port);
  return isPlain ? 'http' : 'https';
}

/** The app may be meant for a name that portlease does not know. So only what no name would mend is a failure. */
async function unnamedHops(subject: Subject, grant: Grant, address: string): Promise<Finding[]> {
  const port = portsOf(subject.service).find((each) => portName(each) === portName(grant));
  // Only a port that says that it speaks HTTP is sent any data.
  const scheme = port && declaredScheme(port);
  if (!scheme) return [];
  const url = new URL(`${scheme}://${endpoint(address, grant.outside)}`);
  const { silence, leadsTo } = await visit(url, address, grant.outside);
  if (silence === 'hangs') return [failed('connect', [`${url.origin} gets no reply: ${HANGS[0]}`, HANGS[1]])];
  const why = leadsTo && leadsTo.hostname !== url.hostname && (await whyDeadEnd(leadsTo, subject));
  if (!why) return [];
  const cause = `${url.origin} redirects to ${leadsTo.origin}, which ${why}`;
  return [failed('connect', [cause, `make ${url.origin} the app's base URL`])];
}
