import * as v from 'valibot';
import type {
  BreakerReply,
  BreakerRequest,
  DistributedState,
  FleetCircuit,
  Place,
  SharedChange,
  SlotReply,
  SlotRequest,
  Subject,
  Turn,
  TurnCorrection,
  TurnRequest,
} from '../../fleet/distributed-state.js';
import { duration, type Duration, name, options, parse } from '../../support/options.js';
import type { RedisClient } from '../redis-client.js';
import { type RunScript, type Script, scriptRunner } from '../script-runner.js';
import { SYNC_BREAKERS } from './breaker-script.js';
import { SYNC_CHANGES } from './change-script.js';
import { idOf, keysOf, subjectOf } from './keys.js';
import {
  CORRECT_TURN,
  PAUSE_TURNS,
  PING,
  RETURN_TURN,
  SYNC_SLOTS,
  TAKE_TURN,
} from './limit-scripts.js';

export interface RedisDistributedStateOptions {
  /** Goes before each key. Instances with one prefix are a fleet. Default: `'ballast:fleet:'`. */
  prefix?: string;
  /** How long Redis may be silent before calls go on under local limits. Default: `'250ms'`. */
  timeout?: Duration;
}

const WHERE = 'RedisDistributedState';

const schema = options({
  prefix: v.optional(name, 'ballast:fleet:'),
  timeout: v.optional(duration, '250ms'),
});

function prefixProblem({ prefix }: { prefix: string }): string | undefined {
  // Redis would hash the whole of each key, and a script's keys would land on different servers.
  return /^[^{]*\{\}/.test(prefix) ? 'option "prefix" has an empty hash tag, "{}".' : undefined;
}

/** Shares the breakers, bulkheads and rate limits that are marked `distributed`. */
export class RedisDistributedState implements DistributedState {
  readonly timeoutMs: number;
  private readonly prefix: string;
  private readonly runScript: RunScript;

  constructor(client: RedisClient, stateOptions: RedisDistributedStateOptions = {}) {
    this.runScript = scriptRunner(client, WHERE);
    const { prefix, timeout } = parse(schema, stateOptions, WHERE, prefixProblem);
    this.prefix = prefix;
    this.timeoutMs = timeout;
  }

  /** @internal */
  async syncBreakers(request: BreakerRequest): Promise<BreakerReply> {
    const reports = request.reports.map(({ subject, ...rest }) => ({ id: idOf(subject), ...rest }));
    const tallies = reports.map(({ id }) => `tallies:${id}`);
    const reply = await this.run(
      SYNC_BREAKERS,
      { kind: 'breakers' },
      ['circuits', 'changes', 'expiries', 'meta', ...tallies],
      [JSON.stringify({ ...request, reports })],
    );
    // A client may be set to give Buffers.
    const [head, ...circuits] = (reply as unknown[]).map((part): unknown =>
      JSON.parse(String(part)),
    ) as [
      Omit<BreakerReply, 'granted'> & { granted: string },
      ...(FleetCircuit & { id: string })[],
    ];
    return {
      ...head,
      granted: head.granted.split(' '),
      circuits: circuits.map((circuit) => ({ ...circuit, subject: subjectOf(circuit.id) })),
    };
  }

  /** @internal */
  async takeTurn(subject: Subject, request: TurnRequest): Promise<Turn> {
    const { token, limit, intervalMs, maxWaitMs, cost, bar, missed } = request;
    const args = [token, limit, intervalMs, maxWaitMs, cost, bar, Number(missed)];
    const reply = await this.run(
      TAKE_TURN,
      { kind: 'quota', subject },
      ['starts', 'costs', 'pause'],
      args,
    );
    const [granted, waitMs] = pair(reply);
    return { granted: granted === 1, waitMs };
  }

  /** @internal */
  returnTurn(subject: Subject, token: string): Promise<unknown> {
    return this.run(RETURN_TURN, { kind: 'quota', subject }, ['starts', 'costs'], [token]);
  }

  /** @internal */
  correctTurn(
    subject: Subject,
    { token, intervalMs, cost, actual }: TurnCorrection,
  ): Promise<unknown> {
    const args = [token, intervalMs, cost, actual];
    return this.run(CORRECT_TURN, { kind: 'quota', subject }, ['starts', 'costs'], args);
  }

  /** @internal */
  pauseTurns(subject: Subject, ms: number): Promise<unknown> {
    return this.run(PAUSE_TURNS, { kind: 'quota', subject }, ['pause'], [ms]);
  }

  /** @internal */
  async syncSlots(subject: Subject, request: SlotRequest): Promise<SlotReply> {
    const { holder, using, wanted, waits, limit, leaseMs } = request;
    const args = [holder, using, wanted, Number(waits), limit, leaseMs];
    const keys = ['held', 'leases', 'line'];
    const reply = await this.run(SYNC_SLOTS, { kind: 'slots', subject }, keys, args);
    const [granted, position] = pair(reply);
    return { granted, position: position < 0 ? undefined : position };
  }

  /** @internal */
  async syncChanges(writes: readonly SharedChange[]): Promise<SharedChange[]> {
    const args = writes.flatMap(({ id, text, ttlMs }) => [id, text, ttlMs]);
    const reply = (await this.run(
      SYNC_CHANGES,
      { kind: 'changes' },
      ['texts', 'ends'],
      args,
    )) as unknown[];
    return Array.from({ length: reply.length / 3 }, (_, index) => {
      const [id, text, ttlMs] = reply.slice(3 * index, 3 * index + 3);
      return { id: String(id), text: String(text), ttlMs: Number(ttlMs) };
    });
  }

  /** @internal */
  ping(place: Place): Promise<unknown> {
    return this.run(PING, place, ['ping'], []);
  }

  /** Async, as a closed client may throw rather than reject. */
  private async run(
    script: Script,
    place: Place,
    keys: readonly string[],
    args: readonly (string | number)[],
  ): Promise<unknown> {
    return this.runScript(script, keysOf(this.prefix, place, keys), args.map(String));
  }
}

function pair(reply: unknown): [number, number] {
  const [first, second] = reply as unknown[];
  return [Number(first), Number(second)];
}
