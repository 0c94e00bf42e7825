import { describeLimits, STANDARD } from '../limits.js';
import { atTimes, drive, schedule } from '../load.js';
import { percentile } from '../measures.js';
import { CONTENDERS, everyContender, sideBySide } from '../rig.js';

const RATE = 100;
const CONNECTIONS = 64;
const PATIENCE_MS = 3000;
const UNRELATED = '/unrelated';

export async function hang({ scale }) {
  const [healthy, hung] = [2 * scale, 10 * scale];
  const seconds = healthy + hung;

  const results = await sideBySide(
    everyContender({ limits: STANDARD }),
    async ({ url, backend }) => {
      const [requests, sockets] = await Promise.all([
        drive(url, schedule({ rate: RATE, seconds }), {
          patienceMs: PATIENCE_MS,
          maxSockets: CONNECTIONS,
          pathOf: (index) => (index % 2 ? UNRELATED : '/'),
        }),
        atTimes(schedule({ rate: 10, seconds }), async ({ at }) => {
          const { held } = await backend.ask({ frozen: at >= healthy * 1000 });
          return [at / 1000, held];
        }),
      ]);
      const unrelated = requests.filter(
        ({ path, at }) => path === UNRELATED && at >= healthy * 1000,
      );
      return { unrelated, sockets };
    },
  );

  return {
    setup:
      `${RATE} requests a second over at most ${CONNECTIONS} connections, half of them to a route ` +
      `that never calls the dependency, which hangs for ${hung} s. Clients wait ` +
      `${PATIENCE_MS / 1000} s. Both libraries: ${describeLimits(STANDARD)}.`,
    rows: [
      {
        label: 'p99 of the unrelated route',
        unit: 'ms',
        values: results.map(({ unrelated }) => percentile(unrelated, 99)),
        never: 'no answer',
        margin: 10,
      },
      {
        label: 'Most sockets held on the dependency',
        values: results.map(({ sockets }) => Math.max(...sockets.map(([, held]) => held))),
        margin: 2,
      },
    ],
    chart: {
      title: 'Sockets held while a dependency hangs',
      x: 'Time (s)',
      y: 'Sockets waiting on the dependency',
      band: { from: healthy, to: seconds, label: 'dependency hangs' },
      lines: results.map(({ sockets }, i) => ({ contender: CONTENDERS[i], points: sockets })),
    },
  };
}
