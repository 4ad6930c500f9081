import ciao from '@homebridge/ciao';
import { WEB_PORTS } from '../../../shared/model/host-name.js';
import type { MdnsRequest } from '../../../shared/records/mdns-request.js';

/** One name that this node probes for, and then answers for. */
export interface Advertisement {
  state: 'probing' | 'answered' | 'taken';
  /** Says goodbye, if it was answered for. */
  end(): Promise<void>;
}

/** Answers for the name on the interface that has its first address, unless another device there does. */
export function advertise({ name, addresses }: MdnsRequest, onError: (error: unknown) => void): Advertisement {
  const responder = ciao.getResponder({ interface: addresses.slice(0, 1) });
  const [label = ''] = name.split('.');
  // The library announces a host only along with a service.
  const service = responder.createService({
    name: label,
    hostname: label,
    type: 'http',
    port: WEB_PORTS.http,
    restrictedAddresses: addresses,
  });
  let ended: Promise<void> | undefined;
  const advertisement: Advertisement = {
    state: 'probing',
    end() {
      ended ??= service
        .destroy()
        .then(() => responder.shutdown())
        .catch(onError);
      return ended;
    },
  };
  // At a conflict the library goes on under another name, which nobody asked for.
  service.on('hostname-change', () => {
    advertisement.state = 'taken';
    void advertisement.end();
  });
  service.advertise().then(() => {
    if (advertisement.state === 'probing') advertisement.state = 'answered';
  }, onError);
  return advertisement;
}
