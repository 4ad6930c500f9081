import { existsSync, readFileSync } from 'node:fs';
import tags from '../../deploy/chart/node-images.json' with { type: 'json' };
import { packaged } from '../../server/package-root.js';
import type { Api } from '../../shared/kube/api.js';
import type { Deployment, KubeNode } from '../../shared/kube/objects.js';
import { pathOf } from '../../shared/kube/paths.js';
import { InputError, printable } from '../../shared/util/errors.js';
import { someOf } from '../io/terminal.js';

/** An exact version, so that no restart changes the runtime. The chart reads the same file. */
export const STOCK_IMAGE = `node:${tags.default}`;
/** Node 24 has no image for 32-bit Arm, which Kubernetes calls `arm`. This one runs on the other architectures too. */
const ARM_IMAGE = `node:${tags.arm}`;
const ARCHITECTURES_WITH_IMAGE = ['amd64', 'arm64', 'arm', 'ppc64le', 's390x'];

const ARCHITECTURES_OF_RELEASE = ['amd64', 'arm64'];

/** portlease's own image, which has the code. Only a released CLI has one. */
export function releaseImage(): string | undefined {
  const file = packaged('dist/image.json');
  if (!existsSync(file)) return undefined;
  const { repository, tag } = JSON.parse(readFileSync(file, 'utf8'));
  return `${repository}:${tag}`;
}

/** On a workload: the image that portlease chose for it, or `none`. */
export const DEFAULT_IMAGE = 'portlease.dev/default-image';

export interface ImageChoice {
  /** Set if the user chose one. */
  image?: string;
  /** Otherwise, the one that runs on this cluster's nodes. */
  stockImage?: string;
}

/** Throws if the user chose none, and Node has no image for any of the nodes. A dry run only warns. */
export async function chooseImage(
  api: Api,
  deployed: Deployment | undefined,
  options: { image?: string; dryRun?: boolean },
): Promise<ImageChoice> {
  const image = options.image ?? chosenImageOf(deployed);
  if (image) return { image };
  const nodes = await api.list(pathOf('Node'), {}, architectureOf);
  const own = releaseImage();
  if (own && nodes.every(({ architecture }) => ARCHITECTURES_OF_RELEASE.includes(architecture)))
    return { stockImage: own };
  const lacking = nodes.filter(({ architecture }) => !ARCHITECTURES_WITH_IMAGE.includes(architecture));
  if (lacking.length > 0) {
    const names = someOf(lacking.map(({ name, architecture }) => `${name} (${architecture})`));
    const message = `Node.js has no image for ${names}, so portlease's pods can't start there: pass --image with a Node image that runs on every node`;
    if (lacking.length === nodes.length && !options.dryRun) throw new InputError(message);
    console.error(`Warning: ${printable(message)}.`);
  }
  return { stockImage: nodes.some(({ architecture }) => architecture === 'arm') ? ARM_IMAGE : STOCK_IMAGE };
}

function architectureOf({ metadata, status }: KubeNode): { name: string; architecture: string } {
  // A node whose kubelet has not reported yet says nothing against the usual image.
  const architecture = status?.nodeInfo?.architecture || metadata.labels?.['kubernetes.io/arch'] || 'amd64';
  return { name: metadata.name, architecture };
}

/** The image that the user chose for this installation, by a flag or by an edit. An upgrade keeps only such a one. */
function chosenImageOf(deployed: Deployment | undefined): string | undefined {
  const image = deployed?.spec?.template.spec?.containers[0]?.image;
  return image === deployed?.metadata.annotations?.[DEFAULT_IMAGE] ? undefined : image;
}
