import { randomBytes } from 'node:crypto';
import type { Api } from '../shared/kube/api.js';
import { ignoring } from '../shared/kube/api-error.js';
import type { WebhookConfiguration } from '../shared/kube/objects.js';
import type { Path } from '../shared/kube/paths.js';
import { pathOf } from '../shared/kube/paths.js';
import { InputError } from '../shared/util/errors.js';
import { CONFIG_WEBHOOK_PATH, clientConfigOf, setClientField, WEBHOOK_PATH } from './webhook.js';

/** The operator's own secret, if there is one. */
export const GIVEN_SECRET = 'portlease-webhook';
export const GENERATED_SECRET = 'portlease-webhook-generated';

/**
 * The secret that the API server must put at the end of each webhook's path. portlease makes it and writes the paths,
 * as it does the certificate, so that a chart can have one and still render the same each time.
 */
export class WebhookSecret {
  value?: string;

  constructor(
    private readonly api: Api,
    private readonly namespace: string,
  ) {}

  async refresh(): Promise<void> {
    this.value = (await this.read(GIVEN_SECRET)) ?? (await this.read(GENERATED_SECRET)) ?? (await this.generate());
    await this.publish(WEBHOOK_PATH, `/assign-ports/${this.value}`);
    await this.publish(CONFIG_WEBHOOK_PATH, `/check-config/${this.value}`);
  }

  private async read(name: string): Promise<string | undefined> {
    const stored = await this.api.get(pathOf('Secret', this.namespace, name));
    return (
      Buffer.from(stored?.data?.secret ?? '', 'base64')
        .toString()
        .trim() || undefined
    );
  }

  private async generate(): Promise<string> {
    const secret = { metadata: { name: GENERATED_SECRET }, stringData: { secret: randomBytes(24).toString('hex') } };
    await this.api.create(pathOf('Secret', this.namespace), secret).catch(ignoring(409));
    const value = await this.read(GENERATED_SECRET);
    if (!value) throw new InputError(`the Secret ${GENERATED_SECRET} is empty: delete it, and portlease makes another`);
    return value;
  }

  private async publish(configuration: Path<WebhookConfiguration>, path: string): Promise<void> {
    const webhook = await this.api.get(configuration);
    const service = webhook && clientConfigOf(webhook).service;
    if (!service || service.path === path) return;
    // Another replica may get there first.
    await setClientField(this.api, configuration, webhook, 'service/path', path).catch(ignoring(409));
  }
}
