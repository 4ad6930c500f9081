/** This process's `ulimit -n`. */
export function openFileLimit(): number {
  // Without this the report would look up the name of each connected peer.
  const report = Object.assign(process.report, { excludeNetwork: true }).getReport();
  const limit = (report as { userLimits?: { open_files?: { soft: number | 'unlimited' } } }).userLimits?.open_files
    ?.soft;
  return typeof limit === 'number' ? limit : Number.POSITIVE_INFINITY;
}
