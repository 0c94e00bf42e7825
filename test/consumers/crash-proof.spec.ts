import { execFile } from 'node:child_process';
import { expect, it } from '@jest/globals';
import { describePostgres } from '../support/postgres.js';
import { describeRedis } from '../support/redis.js';
import { describeWith } from '../support/requires.js';
import { rabbitProgram } from '../support/servers/brokers.js';

const PATIENCE_MS = 240_000;

/** The workers run the built package: `npm run build` first. */
function prove(broker: string, ...flags: string[]): Promise<any> {
  return new Promise((resolve, reject) => {
    const args = [
      'bench/crash-proof/consumers/run.js',
      broker,
      '--messages',
      '1000',
      '--json',
      ...flags,
    ];
    execFile(process.execPath, args, { timeout: PATIENCE_MS }, (error, output) => {
      if (output)
        resolve({
          ...JSON.parse(output.trim().split('\n').at(-1)!)[broker],
          exitCode: error?.code ?? 0,
        });
      else reject(error);
    });
  });
}

function losesNothing(broker: string) {
  it(
    'no message is lost, doubled or stuck',
    async () => {
      const result = await prove(broker, '--kills', '2');
      expect(result).toMatchObject({ lost: 0, doubled: 0, stuck: 0, deadLettered: 0, exitCode: 0 });
      expect(result.callsInOutage).toBeGreaterThan(0);
    },
    PATIENCE_MS,
  );
}

describePostgres('through kills, a restart of the broker and an outage', () => {
  describeWith(
    rabbitProgram,
    'RabbitMQ',
    'apt-get install rabbitmq-server',
  )('on RabbitMQ', () => {
    losesNothing('rabbitmq');
  });

  describeRedis('on BullMQ', () => {
    losesNothing('bullmq');

    it(
      'the proof fails without @Idempotent',
      async () => {
        const { doubled, exitCode } = await prove('bullmq', '--kills', '0', '--unguarded');
        expect([doubled >= 200, exitCode]).toEqual([true, 1]);
      },
      PATIENCE_MS,
    );
  });
});
