import type { ArgumentsHost } from '@nestjs/common';
import type { ResilienceError } from '../../../classify/errors.js';
import { publicError, publicText } from '../public-error.js';
import { exhaustedCalls, type GrpcCall, grpcCallIn, metadataFor } from './grpc-inbound.js';

const GRPC = {
  INVALID_ARGUMENT: 3,
  DEADLINE_EXCEEDED: 4,
  RESOURCE_EXHAUSTED: 8,
  FAILED_PRECONDITION: 9,
  ABORTED: 10,
  INTERNAL: 13,
  UNAVAILABLE: 14,
};

const GRPC_STATUS: Record<string, number> = {
  TIMEOUT: GRPC.DEADLINE_EXCEEDED,
  CIRCUIT_OPEN: GRPC.UNAVAILABLE,
  SHARED_WORK_CANCELLED: GRPC.UNAVAILABLE,
  BULKHEAD_FULL: GRPC.RESOURCE_EXHAUSTED,
  RATE_LIMITED: GRPC.RESOURCE_EXHAUSTED,
  IDEMPOTENCY_KEY_REQUIRED: GRPC.INVALID_ARGUMENT,
  IDEMPOTENCY_KEY_INVALID: GRPC.INVALID_ARGUMENT,
  IDEMPOTENCY_KEY_REUSED: GRPC.INVALID_ARGUMENT,
  IDEMPOTENCY_KEY_IN_USE: GRPC.ABORTED,
  IDEMPOTENCY_OUTCOME_UNKNOWN: GRPC.FAILED_PRECONDITION,
  IDEMPOTENCY_STORE_UNAVAILABLE: GRPC.UNAVAILABLE,
};

const DO_NOT_RETRY = -1;
const SOCKET_OPEN = 1;

/** A socket.io socket, or a bare WebSocket. */
interface Client {
  readonly readyState?: unknown;
  send(text: string): void;
  emit(event: string, data: unknown): void;
}

function grpcReply(error: ResilienceError, call: GrpcCall): object {
  const pushback = exhaustedCalls.has(call) ? DO_NOT_RETRY : publicError(error).retryAfterMs;
  const details = publicText(error);
  return {
    code: GRPC_STATUS[error.code] ?? GRPC.INTERNAL,
    message: details,
    details,
    metadata: metadataFor(call, {
      'x-error-code': error.code,
      'grpc-retry-pushback-ms': pushback?.toString(),
    }),
  };
}

/** What a microservice sends for the error. */
export function rpcReply(error: ResilienceError, host: ArgumentsHost): object {
  const call = grpcCallIn(host);
  return call ? grpcReply(error, call) : { status: 'error', ...publicError(error) };
}

/** Sends the `exception` event, as Nest does for a `WsException`. */
export function sendToSocket(error: ResilienceError, host: ArgumentsHost): void {
  const message = host.switchToWs();
  const client = message.getClient<Client>();
  const data = { status: 'error', ...publicError(error), cause: { pattern: message.getPattern() } };
  if (typeof client.readyState !== 'number') client.emit('exception', data);
  else if (client.readyState === SOCKET_OPEN) {
    client.send(JSON.stringify({ event: 'exception', data }));
  }
}
