import { guarded, isObject } from '../util/objects.js';

type Shape = Record<PropertyKey, unknown>;

const MAX_CAUSES = 16;

/** Nest's `RpcException`, `GrpcException` and `WsException`. */
export function isMessageException(error: Shape): error is Shape & { getError(): unknown } {
  return typeof error.getError === 'function';
}

function causeOf(error: Shape): unknown {
  // axios drops the reason of an abort, but keeps the signal.
  const signal = isObject(error.config) && error.code === 'ERR_CANCELED' && error.config.signal;
  if (isObject(signal)) return signal.reason ?? error.cause;
  // TypeORM, Sequelize, GraphQL, Prisma and Stripe have names of their own for it.
  const cause =
    error.cause ??
    error.driverError ??
    error.original ??
    error.originalError ??
    (isObject(error.meta) ? error.meta.driverAdapterError : undefined) ??
    (isObject(error.detail) ? error.detail : undefined);
  return cause ?? (isMessageException(error) ? error.getError() : undefined);
}

/** The error, then its causes. */
export function causeChain(error: unknown): Shape[] {
  const chain: Shape[] = [];
  let link = error;
  while (isObject(link) && chain.length < MAX_CAUSES && !chain.includes(link)) {
    const current = link;
    chain.push(current);
    link = guarded(() => causeOf(current));
  }
  return chain;
}
