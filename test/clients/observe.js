// Plays the scenes of one family of clients, and prints what the built package makes of each error.
import 'reflect-metadata';
import { inspect } from 'node:util';
import { Logger } from '@nestjs/common';
import { classify, Idempotent } from '../../dist/esm/index.js';

Logger.overrideLogger(false);

/** The kind, with `?` if a repeat under the same key is refused as unknown. */
async function verdictOf(error) {
  class Payments {
    async charge() {
      throw error;
    }
  }
  const { prototype } = Payments;
  const decorator = Idempotent({ key: () => 'k', onUnknown: 'refuse' });
  const plain = Object.getOwnPropertyDescriptor(prototype, 'charge');
  Object.defineProperty(prototype, 'charge', decorator(prototype, 'charge', plain));
  const payments = new Payments();
  await payments.charge().catch(() => undefined);
  const repeat = await payments.charge().catch((thrown) => thrown);
  return classify(error) + (repeat.code === 'IDEMPOTENCY_OUTCOME_UNKNOWN' ? '?' : '');
}

const endings = [];
const { scenes } = await import(`./${process.argv[2]}.js`);
const verdicts = {};
try {
  for (const [client, faults] of Object.entries(await scenes((ending) => endings.push(ending)))) {
    for (const [fault, play] of Object.entries(faults)) {
      const error = await (async () => void (await play()))().catch((thrown) => thrown);
      (verdicts[client] ??= {})[fault] = error ? await verdictOf(error) : 'no error';
      // For whoever adds a client, and needs to see its errors.
      if (process.env.SHOW_ERRORS) console.error(client, fault, inspect(error, { depth: 3 }));
    }
  }
} finally {
  await Promise.all(endings.map((ending) => ending()));
}
// The clients' broken connections are left to the end of the process.
process.stdout.write(`\n${JSON.stringify(verdicts)}\n`, () => process.exit());
