import { processWide } from '../../util/process-wide.js';

/** One arrival of a signal. Each is a new object. */
export interface StopSignal {
  readonly name: string;
}

const NAMES = ['SIGTERM', 'SIGINT'];

function overhear(name: string, onSignal: () => void): void {
  const emitter: NodeJS.EventEmitter = process;
  const join = (): void => {
    // Once, so that a listener which asks whether it is the last one gets the true answer.
    if (!emitter.listeners(name).includes(onSignal)) emitter.prependOnceListener(name, onSignal);
  };
  if (emitter.listenerCount(name) > 0) join();
  emitter.on('newListener', (event, listener) => {
    if (event === name && listener !== onSignal) join();
  });
  emitter.on('removeListener', (event) => {
    if (event === name && emitter.listenerCount(name) === 1) emitter.off(name, onSignal);
  });
}

/**
 * The latest signal that asked the process to stop, which Nest does not tell `onModuleDestroy`.
 * We listen only while someone else does: a listener of our own would keep the process alive.
 */
export function latestStopSignal(): StopSignal | undefined {
  return processWide('stop-signals', () => {
    const heard: { latest?: StopSignal } = {};
    for (const name of NAMES) overhear(name, () => (heard.latest = { name }));
    return heard;
  }).latest;
}
