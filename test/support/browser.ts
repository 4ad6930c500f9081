import { delimiter } from 'node:path';
import { chromium } from 'playwright-core';
import { onTestFinished } from 'vitest';
import { findProgram } from '../../cli/dev/binaries.js';

export const CHROMIUM = process.env.CHROMIUM ?? findProgram('chromium', (process.env.PATH ?? '').split(delimiter));
if (!CHROMIUM && process.env.CI) throw new Error("CI must run the page's tests: install chromium");

/** A tab of Chromium, until the test ends. It looks up no name but those of `hosts`, so it calls nobody else. */
export async function openTab(hosts = {}) {
  const rules = Object.entries(hosts).map(([name, address]) => `MAP ${name} ${address}`);
  const resolver = `--host-resolver-rules=${[...rules, 'MAP * ~NOTFOUND', 'EXCLUDE 127.0.0.1'].join(', ')}`;
  const browser = await chromium.launch({ executablePath: CHROMIUM, args: [resolver, '--no-proxy-server'] });
  onTestFinished(() => browser.close());
  return browser.newPage({ locale: 'en-GB', timezoneId: 'Europe/Berlin' });
}
