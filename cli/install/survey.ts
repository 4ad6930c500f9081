import { Addresses } from '../../shared/addresses/addresses.js';
import { byAdoptionOrder } from '../../shared/allocator/ownership.js';
import { servedPorts, showsAnyOf } from '../../shared/allocator/service-status.js';
import { listLoadBalancers } from '../../shared/cluster/list-services.js';
import { listNodes } from '../../shared/cluster/network.js';
import type { Surroundings } from '../../shared/config/first-config.js';
import { readSurroundings } from '../../shared/config/first-config.js';
import type { Api } from '../../shared/kube/api.js';
import type { Service } from '../../shared/kube/objects.js';
import { pathOf } from '../../shared/kube/paths.js';
import { isCompanion } from '../../shared/model/classes.js';
import { WEB_PORTS } from '../../shared/model/host-name.js';
import type { ClusterNode } from '../../shared/model/network.js';
import type { Config } from '../../shared/model/pool.js';
import { isControllerService } from '../../shared/names/exposure.js';
import type { GatewaySummary } from '../../shared/routes/gateway.js';
import { isServiceOfGateway, listGateways } from '../../shared/routes/gateway.js';
import { summarizeClass } from '../../shared/routes/ingress-class.js';

/** What `install` finds in the cluster before it changes anything. */
export interface Survey {
  services: Service[];
  nodes: ClusterNode[];
  surroundings: Surroundings;
  /** The Services through which ingress controllers and Gateways are reached. */
  controllers: Service[];
  /** Whether names have something to lead to. */
  hasController: boolean;
  /** The Gateway for names, where there is no IngressClass. */
  gateway?: string;
}

export async function survey(api: Api): Promise<Survey> {
  const [all, nodes, classes, gateways = []] = await Promise.all([
    listLoadBalancers(api),
    listNodes(api),
    api.list(pathOf('IngressClass'), {}, summarizeClass),
    listGateways(api),
  ]);
  const services = all.filter((service) => !isCompanion(service)).sort(byAdoptionOrder);
  return {
    services,
    nodes,
    surroundings: await readSurroundings(api, all),
    controllers: services.filter((service) =>
      isControllerService(service, [], { classes, gateways, controllers: new Map() }),
    ),
    hasController: classes.length + gateways.length > 0,
    gateway: classes.length > 0 ? undefined : gatewayAmong(gateways, services),
  };
}

/** The only one, or else the only one whose Service answers on a web port. */
function gatewayAmong(gateways: GatewaySummary[], services: Service[]): string | undefined {
  const fronts = services.filter((service) =>
    servedPorts(service).some(({ port }) => Object.values(WEB_PORTS).includes(port)),
  );
  const candidates = gateways.filter(
    (gateway) => gateways.length === 1 || fronts.some((service) => isServiceOfGateway(service, gateway)),
  );
  return candidates.length === 1 ? candidates[0]?.key : undefined;
}

/** The index of the pool that has one of the addresses that the Service shows, if one does. */
export function poolShownBy(service: Service, config: Config, { nodes }: Survey): number | undefined {
  const addresses = new Addresses(config, nodes);
  const index = config.pools.findIndex((pool) => showsAnyOf(service, addresses.reachOf(pool)));
  return index < 0 ? undefined : index;
}
