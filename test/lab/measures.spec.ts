import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { describe, expect, it } from '@jest/globals';
import { drive, schedule } from '../../bench/lab/load.js';
import { goodput, percentile, recoveryMs } from '../../bench/lab/measures.js';
import { warning } from '../../bench/lab/report/page.js';
import { table, verdict } from '../../bench/lab/report/table.js';
import { afterTest } from '../support/cleanup.js';

const tenSeconds = (isGood: (at: number) => boolean) =>
  schedule({ rate: 10, seconds: 10 }).map((at) => ({ at, ms: 50, good: isGood(at) }));

describe("the lab's measures", () => {
  it('sends each request without waiting for the ones before', async () => {
    const waiting: (() => void)[] = [];
    const server = createServer((_request, response) => {
      if (waiting.push(() => response.end()) === 5) waiting.forEach((answer) => answer());
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    afterTest(() => server.close());
    const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;

    const requests = await drive(url, [0, 1, 2, 3, 4], { patienceMs: 20_000 } as any);

    expect(requests.map(({ good }) => good)).toEqual([true, true, true, true, true]);
  });

  it('does not let quick failures improve a percentile or goodput', () => {
    const requests = tenSeconds((at) => at >= 200);

    expect(percentile(requests, 98)).toBe(50);
    expect(percentile(requests, 99)).toBe(Infinity);
    expect(goodput(requests, 0, 1000)).toBe(8);
  });

  it('does not take a lone success for recovery', () => {
    const recovers = tenSeconds((at) => at === 3000 || at >= 5000);
    const neverDoes = tenSeconds((at) => at >= 9800);

    expect(recoveryMs(recovers, 2000, 95)).toBe(3000);
    expect(recoveryMs(neverDoes, 2000, 95)).toBe(Infinity);
  });

  it.each([
    [10, 5, false, 'win'],
    [10, 5, true, 'loss'],
    [10, 10.9, false, 'tie'],
    [1000, 1040, false, 'tie'],
    [10, Infinity, false, 'loss'],
    [Infinity, Infinity, false, 'tie'],
  ])('judges %d against our %d (higher is better: %s) a %s', (theirs, ours, higherIsBetter, is) => {
    expect(verdict({ values: [0, theirs, ours], margin: 1, higherIsBetter })).toBe(is);
  });

  it('shows a loss, a missed target and a busy machine, and refuses a figure that is none', () => {
    const row = { label: 'Calls', values: [9, 1, 2], margin: 0, target: { text: '1', met: false } };

    expect(table({ rows: [row] })).toContain('| 9 | 1 | 2 | **loss**; target **missed**: 1 |');
    expect(() => table({ rows: [{ ...row, values: [9, 1, NaN] }] })).toThrow('"Calls" came out');
    expect(warning(300)).toContain('busy');
    expect(warning(2)).toBe('');
  });
});
