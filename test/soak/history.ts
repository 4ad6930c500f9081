import { once } from 'node:events';
import { get } from 'node:https';
import { createInterface } from 'node:readline';

/** Every change since `version`, up to the object named `end-of-history`. */
async function changesOf({ port, token, ca }, path, version) {
  const request = get({
    host: '127.0.0.1',
    port,
    ca,
    path: `${path}?watch=true&resourceVersion=${version}`,
    headers: { authorization: `Bearer ${token}` },
  });
  const [response] = await once(request, 'response');
  const changes = [];
  for await (const line of createInterface({ input: response }).on('error', () => {})) {
    const { type, object } = JSON.parse(line);
    if (type === 'ERROR') throw new Error(object.message);
    if (object.metadata.name === 'end-of-history') {
      response.on('error', () => {}).destroy();
      return changes;
    }
    object.metadata.managedFields = undefined;
    changes.push({ gone: type === 'DELETED', object, version: Number(object.metadata.resourceVersion) });
  }
  // The API server drops a watch that it has got ahead of.
  return [...changes, ...(await changesOf({ port, token, ca }, path, changes.at(-1)?.version ?? version))];
}

/** Services and ConfigMaps share one etcd, so their versions put all changes in one order. */
export async function historyOf(server, version) {
  const paths = ['/api/v1/services', '/api/v1/configmaps'];
  return (await Promise.all(paths.map((path) => changesOf(server, path, version))))
    .flat()
    .sort((a, b) => a.version - b.version);
}
