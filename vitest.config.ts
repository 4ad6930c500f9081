import { defineConfig } from 'vitest/config';

const project = (name: string, seconds: number, globalSetup: string[] = ['test/support/setup.ts']) => ({
  test: {
    name,
    include: [`test/${name}/*.{test,measure}.ts`],
    globalSetup,
    testTimeout: seconds * 1000,
    hookTimeout: 180_000,
    expect: { poll: { timeout: 30_000, interval: 50 } },
  },
});

export default defineConfig({
  test: {
    // Each file of cluster tests runs a control plane of its own.
    maxWorkers: 2,
    projects: [
      project('unit', 60, []),
      project('cluster', 180),
      project('extended', 600),
      project('node', 400),
      project('soak', 3600),
      project('bench', 3600),
    ],
  },
});
