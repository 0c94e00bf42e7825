import { applyDecorators } from '@nestjs/common';
import { afterTest } from './cleanup.js';
import { Simulation, Workers } from './simulation.js';

type Draw = (simulation: Simulation) => number;

const normal: Draw = ({ random }) =>
  Math.sqrt(-2 * Math.log(1 - random())) * Math.cos(2 * Math.PI * random());

/** Each gives a multiple of the usual latency. */
export const LATENCIES: Record<string, Draw> = {
  constant: () => 1,
  'log-normal': (simulation) => Math.min(5, Math.exp(0.6 * normal(simulation))),
  bimodal: ({ random }) => (random() < 0.5 ? 0.1 : 2),
  'heavy-tailed': ({ random }) => Math.min(200, 0.5 / (1 - random()) ** (1 / 1.3)),
};

export interface Outcome {
  readonly at: number;
  tookMs?: number;
  /** `ok`, or the error's code. */
  ending?: string;
}

/** A method with these decorators, in front of simulated workers. */
export function scene(decorators: any[], seed: number, workerCount = Infinity) {
  const simulation = new Simulation(seed);
  const { random } = Math;
  Math.random = simulation.random;
  afterTest(() => (Math.random = random));
  const workers = new Workers(simulation, workerCount, () => 100);
  const dependency = { call: (): Promise<unknown> => workers.call(), calls: [] as number[] };
  class Client {
    @applyDecorators(...decorators)
    async call() {
      dependency.calls.push(simulation.time);
      return dependency.call();
    }
  }
  const client = new Client();
  const outcomes: Outcome[] = [];
  const send = () => {
    const outcome: Outcome = { at: simulation.time };
    const end = (ending: string) =>
      Object.assign(outcome, { ending, tookMs: simulation.time - outcome.at });
    outcomes.push(outcome);
    client.call().then(
      () => end('ok'),
      (error) => end(error.code ?? 'failed'),
    );
  };
  const every = (ms: number, count: number) => {
    for (let n = 0; n < count; n++) send();
    simulation.after(ms, () => every(ms, count));
  };
  return {
    simulation,
    workers,
    dependency,
    outcomes,
    every,
    steady: (perSecond: number | (() => number)) =>
      simulation.poisson(typeof perSecond === 'number' ? () => perSecond : perSecond, send),
    run: (seconds: number) => simulation.run(seconds * 1000),
    failures: () => outcomes.filter(({ ending = 'ok' }) => ending !== 'ok'),
    /** Good answers a second, between two moments. */
    goodput: (from: number, to: number, patienceMs = Infinity) =>
      outcomes.filter(
        ({ at, ending, tookMs = 0 }) =>
          ending === 'ok' &&
          tookMs <= patienceMs &&
          at + tookMs >= from * 1000 &&
          at + tookMs < to * 1000,
      ).length /
      (to - from),
  };
}

export type Scene = ReturnType<typeof scene>;
