// The page that lists what is on the cluster. `server/page/` serves it, and this keeps its Service off the Internet.
// See docs/internals/page.md.

import type { Feature } from '../../shared/feature.js';
import type { Service } from '../../shared/kube/objects.js';
import { namespaceFromEnv } from '../../shared/kube/paths.js';

export const PAGE_SERVICE = 'portlease-page';

export function isPageService({ metadata }: Service): boolean {
  return metadata.name === PAGE_SERVICE && metadata.namespace === namespaceFromEnv();
}

export const page: Feature = { staysPrivate: isPageService };
