import type { Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import type { Observable } from 'rxjs';
import { ResilienceConfigError } from '../../../classify/errors.js';
import type { Consumers } from '../../../consumers/consumers.js';
import { isObject } from '../../../util/objects.js';
import { nestHasChanged } from '../check-nest.js';
import { wrappersIn } from '../discovery.js';
import { autoAckOn } from '../handler-extras.js';
import { methodsOf } from '../handlers.js';
import { handlesTransport } from '../method-traits.js';
import { adoptProcessor, isProcessor } from './bullmq.js';
import { KafkaConsumer, type KafkaServer } from './kafka.js';
import { adoptNats, type NatsServer } from './nats.js';
import { RabbitConsumer, type RabbitServer } from './rabbitmq.js';
import { adoptScheduler, isScheduler } from './scheduler.js';
import { autoAckOf, type Server } from './server.js';

/** By the values of Nest's `Transport`, with the members of each server that are relied on. */
const BROKERS = new Map<
  unknown,
  { members: string[]; adopt(server: never, consumers: Consumers): unknown }
>([
  [
    2,
    {
      members: ['subscriptions'],
      adopt: (server: NatsServer, consumers) => {
        adoptNats(server, consumers);
      },
    },
  ],
  [
    5,
    {
      members: ['noAck', 'queueOptions', 'setupChannel', 'handleMessage'],
      adopt: (server: RabbitServer, consumers) => new RabbitConsumer(server, consumers),
    },
  ],
  [
    6,
    {
      members: ['consumer', 'handleMessage'],
      adopt: (server: KafkaServer, consumers) => new KafkaConsumer(server, consumers),
    },
  ],
]);
const REDELIVERING: unknown[] = [5, 6];
const SHARED_EVENT =
  'its event has other handlers too, and a message has only one outcome. Call them from one ' +
  'handler, each as a step of @Idempotent, or give each a queue or consumer group of its own.';

function problemWithAutoAck(server: Server, isAdopted: boolean): string | undefined {
  if (!isAdopted || !REDELIVERING.includes(server.transportId)) {
    return (
      `${server.constructor.name} cannot deliver a message again. Use @Retry instead. If the handler is ` +
      'for another transport of this application, name that, as in @EventPattern(pattern, Transport.RMQ).'
    );
  }
  return (server as RabbitServer).noAck
    ? 'RabbitMQ forgets a message as it sends it. Set `noAck: false` in the options of the transport.'
    : undefined;
}

function adoptServer(server: Server, consumers: Consumers): void {
  // A custom transport may have any shape, and any id.
  if (typeof server.getHandlers !== 'function') return;
  const broker = BROKERS.get(server.transportId);
  const isAdopted = broker?.members.every((member) => member in server) === true;
  const hasChanged =
    !isAdopted && /^Server(RMQ|Kafka|Nats)$/.test(server.constructor.name) && broker;
  if (isAdopted) {
    consumers.listen();
    broker.adopt(server as never, consumers);
  }
  const listen = server.listen.bind(server);
  server.listen = (callback) => {
    const handlers = [...server.getHandlers().values()].filter(autoAckOf);
    const shared = handlers.find((it) => it.next);
    const autoAck = autoAckOf(shared ?? handlers[0]);
    const problem = autoAck && (problemWithAutoAck(server, isAdopted) ?? (shared && SHARED_EVENT));
    if (hasChanged) callback(nestHasChanged(`the members of ${server.constructor.name}`));
    else if (problem) callback(new ResilienceConfigError(`@AutoAck on ${autoAck.label}`, problem));
    else return listen(callback);
    return undefined;
  };
}

/** Nest announces its transport servers from version 11.1.4. */
function serversOf(modules: ModulesContainer): Observable<Server> | undefined {
  return (modules as Partial<ModulesContainer>).getRpcTargetRegistry?.<Server>();
}

/** Takes in each transport server as Nest makes it. */
export function adoptServers(modules: ModulesContainer, consumers: Consumers): void {
  serversOf(modules)?.subscribe((server) => {
    adoptServer(server, consumers);
  });
}

/** Takes in BullMQ's processors and the scheduler, and checks where `@AutoAck` stands. */
export function adoptProviders(
  modules: ModulesContainer,
  types: readonly Type[],
  consumers: Consumers,
): void {
  for (const instance of new Set(wrappersIn(modules).map((it): unknown => it.instance))) {
    const prototype: unknown = isObject(instance) && Object.getPrototypeOf(instance);
    if (!isObject(instance) || !isObject(prototype)) continue;
    if (typeof prototype.constructor !== 'function') continue;
    if (isProcessor(prototype.constructor)) adoptProcessor(instance, consumers);
    else if (isScheduler(prototype)) adoptScheduler(instance as never, consumers);
  }
  for (const type of types) {
    for (const [key, method] of methodsOf(type)) {
      const autoAck = autoAckOn(method);
      if (!autoAck || (key === 'process' && isProcessor(type))) continue;
      const problem = handlesTransport(method, 'rpc')
        ? !serversOf(modules) && 'it needs Nest 11.1.4 or later.'
        : 'it belongs on an @EventPattern, a @MessagePattern or the `process` of a BullMQ processor.';
      if (problem) throw new ResilienceConfigError(`@AutoAck on ${autoAck.label}`, problem);
    }
  }
}
