import { consumeOnce } from '../../../consumers/consume.js';
import type { Consumers } from '../../../consumers/consumers.js';
import { type Server, wrapHandlers } from './server.js';

export interface NatsServer extends Server {
  readonly subscriptions: readonly { drain(): Promise<unknown> }[];
}

/** Core NATS delivers a message once, so one that is turned away waits in this process. */
export function adoptNats(server: NatsServer, consumers: Consumers): void {
  // Unlike unsubscribing, this keeps the messages that the server has already sent.
  consumers.add(() => Promise.allSettled(server.subscriptions.map(async (it) => it.drain())));
  wrapHandlers(server, (arrival) => consumeOnce(consumers, arrival, arrival.handle));
}
