import { test } from 'vitest';
import { CASES } from '../simulation/stalled-call-cases.js';

test.each(Object.entries(CASES))('%s', (_, check) => check());
