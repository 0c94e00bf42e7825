import { request } from 'node:http';
import { json } from 'node:stream/consumers';
import { setTimeout as delay } from 'node:timers/promises';

const HANG_UP_RATE = 0.02;
const GIVE_UP_MS = 120_000;

function post({ port, agent }, payment, hangUpAfterMs) {
  return new Promise((resolve, reject) => {
    const headers = { 'content-type': 'application/json', 'idempotency-key': payment.key };
    const target = { host: '127.0.0.1', port, agent, path: '/charges', method: 'POST', headers };
    const signal = AbortSignal.timeout(hangUpAfterMs);
    request({ ...target, signal }, (response) => {
      const replayed = response.headers['idempotent-replayed'] === 'true';
      json(response).then(
        ({ id, code }) => resolve({ status: response.statusCode, id, code, replayed }),
        reject,
      );
    })
      .on('error', reject)
      .end(JSON.stringify(payment));
  });
}

function isFinal({ status, code }) {
  if (code === 'IDEMPOTENCY_RECORD_UNREADABLE') return true;
  return status < 500 && code !== 'IDEMPOTENCY_KEY_IN_USE';
}

/** What a careful client does: sends one payment, to any worker, until it has a final answer. */
export async function sendUntilAnswered(fleet, payment, random, counts) {
  const giveUpAt = Date.now() + GIVE_UP_MS;
  for (let waitMs = 50; Date.now() < giveUpAt && !fleet.crashes.length;) {
    const workers = fleet.listening;
    const worker = workers[Math.floor(random() * workers.length)];
    const hangsUp = random() < HANG_UP_RATE;
    if (worker) {
      counts.requests++;
      const patienceMs = hangsUp ? payment.pauseMs : 10_000;
      const answer = await post(worker, payment, patienceMs).catch(() => undefined);
      if (answer && isFinal(answer)) return answer;
      if (!answer) counts.unanswered++;
    }
    await delay(waitMs * (1 + random()));
    waitMs = Math.min(500, waitMs * 2);
  }
  return { code: 'NO_ANSWER' };
}
