import { networkInterfaces } from 'node:os';
import type { Interfaces } from '../../shared/model/network.js';

/** This host's addresses, without the link-local ones, which a client can't use without naming an interface. */
export function hostInterfaces(): Interfaces {
  return new Map(
    Object.entries(networkInterfaces()).map(([name, entries = []]) => [
      name,
      entries.map(({ address }) => address).filter((address) => !/^(fe80:|169\.254\.)/.test(address)),
    ]),
  );
}
