// The dependency. Its capacity and latency come from slots and timers, so it needs no CPU to speak of.
import { once } from 'node:events';
import http from 'node:http';
import { seededRandom } from '../random.js';
import { serve, settings } from './child.js';

const random = seededRandom(1);
const behaviour = {
  slots: Infinity,
  latencyMs: 10,
  spreadMs: 0,
  slowShare: 0,
  slowMs: 0,
  failShare: 0,
  frozen: false,
  ...settings,
};
/** Bounded by the load, which is bounded in count. */
const queue = [];
const counts = { calls: 0, held: 0 };
let busy = 0;

// Like most servers, it does the work that it has queued even if the caller has left.
function work() {
  const { slots, latencyMs, spreadMs, slowShare, slowMs, failShare, frozen } = behaviour;
  while (!frozen && busy < slots && queue.length > 0) {
    const response = queue.shift();
    const status = random() < failShare ? 503 : 200;
    const finish = () => {
      busy--;
      response.writeHead(status).end();
      work();
    };
    busy++;
    setTimeout(finish, random() < slowShare ? slowMs : latencyMs + random() * spreadMs);
  }
}

const server = http.createServer({ keepAliveTimeout: 120_000 }, (_request, response) => {
  counts.calls++;
  counts.held++;
  response.on('close', () => counts.held--);
  queue.push(response);
  work();
});
await once(server.listen(0, '127.0.0.1'), 'listening');

serve(server, (changes) => {
  Object.assign(behaviour, changes);
  work();
  return counts;
});
