import type { OtherLoadBalancer } from '../../shared/config/other-load-balancers.js';

// portlease never stops or edits another load balancer. These are the lines for the user to run.

function dropInOf({ distribution }: OtherLoadBalancer): { folder: string; file: string; restart: string } {
  const folder = `/etc/rancher/${distribution}/config.yaml.d`;
  const unit = distribution === 'rke2' ? 'rke2-server' : 'k3s';
  // The files are read in the order of their names, and a later one's list replaces an earlier one's.
  return { folder, file: `${folder}/zz-portlease.yaml`, restart: `sudo systemctl restart ${unit}` };
}

function steps(intro: string, lines: string[], ...notes: string[]): string {
  return [intro, ...lines.map((line) => `  ${line}`), ...notes].join('\n');
}

const cilium = (isOn: boolean): string[] => [
  `helm -n kube-system upgrade cilium cilium/cilium --reuse-values --set enableLBIPAM=${isOn}`,
  'kubectl -n kube-system rollout restart deployment/cilium-operator',
];

export function turningOff(other: OtherLoadBalancer): string {
  const { product, name, distribution, controllers = [] } = other;
  if (product === 'unknown') return `Turn off ${name} first. portlease can't tell whether it still runs.`;
  if (product === 'Cilium')
    return steps(`To turn off ${name}, run this, with the --version that you have:`, cilium(false));
  if (product !== 'ServiceLB') {
    const lines = controllers.map(({ kind, namespace, name: workload }) =>
      kind === 'deployment'
        ? `kubectl -n ${namespace} scale deployment/${workload} --replicas=0`
        : `kubectl -n ${namespace} delete daemonset/${workload}`,
    );
    return steps(`To turn off ${name}, run:`, lines);
  }
  const { folder, file, restart } = dropInOf(other);
  // With the plus, k3s adds to the components that are disabled already.
  const setting = distribution === 'rke2' ? 'enable-servicelb: false' : 'disable+: [servicelb]';
  return steps(
    `To turn off ${name}, run this on each server:`,
    [`sudo mkdir -p ${folder}`, `echo '${setting}' | sudo tee ${file}`, restart],
    distribution === 'rke2'
      ? "If the server's command line has --enable-servicelb, remove that too."
      : "If the server's command line has --disable, add --disable=servicelb there too, since it outranks the file.",
  );
}

export function turningOn(other: OtherLoadBalancer): string {
  const { product, controllers = [] } = other;
  if (product === 'Cilium')
    return steps('To turn it on again, run this, with the --version that you have:', cilium(true));
  if (product !== 'ServiceLB')
    return steps(
      'To turn it on again, run:',
      controllers.map(({ namespace, name }) => `kubectl -n ${namespace} scale deployment/${name} --replicas=1`),
    );
  const { file, restart } = dropInOf(other);
  return steps(
    'To turn it on again, run this on each server:',
    [`sudo rm -f ${file}`, restart],
    'If you turned it off in another file or on the command line, undo that too.',
  );
}
