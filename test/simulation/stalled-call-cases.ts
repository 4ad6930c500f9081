import '../../features/index.js';
import { deepEqual } from 'node:assert/strict';
import { formatAssigned } from '../../shared/annotations/assigned.js';
import { plan } from '../../shared/reconcile/plan.js';
import { clusterState, ledgerOf, NOW, stored } from '../support/model.js';

// What a stalled call leaves behind that few seeds reach.

export const CASES = {
  'a shown port stays, though a stalled call has bound its lease to another port of the Service'() {
    const service = stored('me', [80, 81], { assigned: '80/TCP=20000,81/TCP=20001', shows: [20000, 20001] });
    const observed = { key: 'ns/me', service, state: clusterState(), forwarders: new Map() };
    const { decision } = plan(observed, ledgerOf(['20000 me 81', '20001 me 80']), NOW);
    deepEqual(formatAssigned(decision.grants), '80/TCP=20000,81/TCP=20001');
  },
};
