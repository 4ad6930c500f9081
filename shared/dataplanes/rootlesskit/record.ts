import { InputError } from '../../errors.js';
import type { Api } from '../../kube/api.js';
import { type ConfigMap, writeConfigMap } from '../../kube/config-maps.js';
import { pathOf } from '../../kube/paths.js';
import { parseJson, Schema } from '../../schema.js';
import type { PortSpec } from './client.js';

export const RECORD_LABEL = 'portlease.dev/rootlesskit';
const KEY = 'bindings.v1.json';

export interface RecordedBinding {
  /** Empty for a static port. */
  holder: string;
  since: number;
  spec: PortSpec;
}

const schema = new Schema<RecordedBinding[]>({
  type: 'array',
  items: {
    type: 'object',
    required: ['holder', 'since', 'spec'],
    properties: { holder: { type: 'string' }, since: { type: 'number' }, spec: { type: 'object' } },
  },
});

/** A binding carries no owner, so those that portlease makes are noted in a ConfigMap before they are made. */
export class BindingRecord {
  private readonly name: string;

  constructor(
    private readonly api: Api,
    private readonly namespace: string,
    private readonly pool: string,
  ) {
    this.name = `portlease-rootlesskit-${pool}`;
  }

  async load(): Promise<RecordedBinding[]> {
    const text = (await this.read())?.data?.[KEY] ?? '[]';
    try {
      return schema.check(parseJson(text, 'a list of bindings'), 'a list of bindings');
    } catch {
      throw new InputError(
        `the ConfigMap ${this.name} is damaged: delete it, and the live Services' bindings are noted again`,
      );
    }
  }

  async save(made: RecordedBinding[]): Promise<void> {
    const { name, namespace } = this;
    const metadata = (await this.read())?.metadata ?? { name, namespace, labels: { [RECORD_LABEL]: this.pool } };
    await writeConfigMap(this.api, {
      metadata,
      data: { [KEY]: `[\n${made.map((each) => JSON.stringify(each)).join(',\n')}\n]\n` },
    });
  }

  private read(): Promise<ConfigMap | undefined> {
    return this.api.get(pathOf('ConfigMap', this.namespace, this.name));
  }
}
