import { createHash } from 'node:crypto';
import { jest } from '@jest/globals';
import { connectRedis } from '../support/redis-clients.js';
import { Simulation } from '../support/simulation.js';
import { instance, type Instance, newPrefix, outage, type Preset } from './support.js';

// Each command is a real round trip, which a loaded machine makes slow.
jest.setTimeout(120_000);

/** Goes before a script, so that `TIME` and expiry follow the last argument and not the real clock. */
export const FAKE_CLOCK = `
local real, clock, deadlines = redis, tonumber(ARGV[#ARGV]), 'deadlines'
for _, key in ipairs(KEYS) do
  if (tonumber(real.call('HGET', deadlines, key)) or math.huge) < clock then
    real.call('DEL', key)
    real.call('HDEL', deadlines, key)
  end
end
local redis = {call = function(command, ...)
  if command == 'TIME' then return {math.floor(clock / 1000), clock % 1000 * 1000} end
  if command ~= 'PEXPIRE' then return real.call(command, ...) end
  local key, ms = ...
  return real.call('HSET', deadlines, key, clock + ms)
end}
`;

export const REDIS_EPOCH = 1_700_000_000_000;

/** One instance's connection to Redis. While it is cut, requests queue up as they do in a client. */
class Wire {
  commands = 0;
  isCut = false;
  isBooting = true;
  lastArrival = 0;
  lastAnswer = 0;
  /** The least time between two answers. */
  answerGapMs = 0;
  /** Answers that are on their way are lost too. */
  isDeaf = false;
  readonly held: (() => void)[] = [];

  cut() {
    this.isCut = true;
  }

  mend() {
    this.isCut = false;
    for (const send of this.held.splice(0)) send();
  }
}

export type Member = Instance & { wire: Wire };

/** Real applications and the real scripts on a real Redis, with fake time and a seeded network. */
export class SimulatedFleet extends Simulation {
  readonly members: Member[] = [];
  readonly prefix = newPrefix();
  /** What Redis's clock reads when the instances' clocks read 0. */
  redisEpoch = REDIS_EPOCH;
  /** One way. */
  latencyMs = () => 1 + Math.floor(this.random() * 5);
  private readonly running: Promise<unknown>[] = [];
  private readonly sources = new Map<string, string>();

  private constructor(
    seed: number,
    readonly redis: any,
    private readonly dep: Preset,
  ) {
    super(seed);
  }

  /** Its instances start at random moments within half a second. */
  static async start(server: { url: string }, size: number, dep: Preset, seed = 1) {
    const fleet = new SimulatedFleet(seed, await connectRedis('ioredis', server), dep);
    while (fleet.members.length < size) {
      await fleet.join();
      await fleet.run(Math.ceil((fleet.random() * 500) / size));
    }
    await fleet.run(100);
    return fleet;
  }

  async join(dep = this.dep) {
    const wire = new Wire();
    const client = {
      evalsha: (sha: string, ...rest) => this.send(wire, this.sources.get(sha), rest),
      eval: (source: string, ...rest) => {
        this.sources.set(createHash('sha1').update(source).digest('hex'), source);
        return this.send(wire, source, rest);
      },
    };
    const options = { prefix: this.prefix, timeout: '250ms' };
    const member = Object.assign(await instance(client, dep, options), { wire });
    wire.isBooting = false;
    this.members.push(member);
    return member;
  }

  override async run(ms: number) {
    for (let hop = 0; hop < 12; hop++) await undefined;
    for (let left = ms; left > 0; left--) {
      await super.run(1);
      if (this.running.length > 0) await Promise.all(this.running.splice(0));
    }
  }

  /** Returns how long it took. */
  async runUntil(condition: () => unknown, limitMs = 60_000) {
    const startedAt = this.time;
    while (!condition()) {
      if (this.time - startedAt > limitMs) throw new Error(`Never came true: ${String(condition)}`);
      await this.run(1);
    }
    return this.time - startedAt;
  }

  /** Runs until `promise` has settled. */
  async finish<T>(promise: Promise<T>) {
    let isSettled = false;
    void Promise.allSettled([promise]).then(() => (isSettled = true));
    await this.runUntil(() => isSettled);
    return promise;
  }

  readonly sleep = (ms: number) => new Promise<void>((resolve) => this.after(ms, resolve));

  /** Random calls on each of `members`. */
  load(perSecond: number, work: (member: Member) => unknown, members = this.members) {
    const outcomes: { member: Member; outcome: string; at: number; tookMs: number }[] = [];
    for (const member of members) {
      const arrive = async () => {
        const at = this.time;
        const outcome = await member.outcome(() => work(member));
        outcomes.push({ member, outcome, at, tookMs: this.time - at });
      };
      this.poisson(() => perSecond, arrive);
    }
    return outcomes;
  }

  async fail(member: Member, times: number) {
    for (let call = 0; call < times; call++) await this.finish(member.outcome(outage));
  }

  get states() {
    return this.members.map(({ breaker }) => breaker.state);
  }

  allAre(state: string) {
    return () => this.states.every((each) => each === state);
  }

  cut() {
    for (const { wire } of this.members) wire.cut();
  }

  mend() {
    for (const { wire } of this.members) wire.mend();
  }

  private send(wire: Wire, source: string | undefined, rest: unknown[]) {
    if (!source) return Promise.reject(new Error('NOSCRIPT'));
    // Boot waits for the live changes, while fake time stands still.
    if (wire.isBooting && String(rest).includes('{changes}'))
      return this.redis.eval(source, ...rest);
    wire.commands++;
    return new Promise((resolve, reject) => {
      const execute = () => {
        const answerAt = (wire.lastAnswer = this.inOrderAfter(wire.lastAnswer + wire.answerGapMs));
        const clock = this.redisEpoch + Math.floor(this.time);
        const reply = this.redis.eval(FAKE_CLOCK + source, ...rest, clock);
        const deliver = () => void (wire.isDeaf || reply.then(resolve, reject));
        this.running.push(reply.catch(() => undefined));
        this.after(answerAt - this.time, deliver);
      };
      const depart = () => {
        wire.lastArrival = this.inOrderAfter(wire.lastArrival);
        this.after(wire.lastArrival - this.time, execute);
      };
      if (wire.isCut) wire.held.push(depart);
      else depart();
    });
  }

  private inOrderAfter(previous: number) {
    return Math.max(previous + 0.001, this.time + this.latencyMs());
  }
}
