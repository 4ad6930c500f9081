import { type Api, type CallOptions, METADATA_ONLY } from './api.js';
import { hasCode, ignoring } from './api-error.js';
import type { ConfigMap, KubeObject } from './objects.js';
import { pathOf } from './paths.js';

/**
 * The conditional write. A ConfigMap that was read (it has a uid) replaces just that version, and any other is
 * created only if there is none. Returns the stored object's metadata.
 */
export async function writeConfigMap(api: Api, configMap: ConfigMap, options?: CallOptions): Promise<KubeObject> {
  const { namespace, name, uid } = configMap.metadata;
  const body = { ...configMap, apiVersion: 'v1', kind: 'ConfigMap' };
  const call = { ...options, accept: METADATA_ONLY };
  if (uid) return api.replace(pathOf('ConfigMap', namespace, name), body, call);
  const create = (): Promise<KubeObject> => api.create(pathOf('ConfigMap', namespace), body, call);
  try {
    return await create();
  } catch (error) {
    if (!hasCode(error, 404)) throw error;
    await api.create(pathOf('Namespace'), { metadata: { name: namespace } }).catch(ignoring(409));
    return create();
  }
}
