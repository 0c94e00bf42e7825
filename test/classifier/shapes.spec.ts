import { runInNewContext } from 'node:vm';
import { describe, expect, it } from '@jest/globals';
import { HttpException, NotFoundException } from '@nestjs/common';
import { KafkaRetriableException, RpcException } from '@nestjs/microservices';
import { WsException } from '@nestjs/websockets';
import { DelayedError, UnrecoverableError } from 'bullmq';
import { ValidationError } from 'class-validator';
import fc from 'fast-check';
import { GraphQLError } from 'graphql';
import { classify, permanent, ResilienceTimeoutError, uncertain } from 'nestjs-ballast';
import { ValiError } from 'valibot';
import { errorWith, verdict } from './verdict.js';

const rows = <T>(table: Record<string, T[]>) =>
  Object.entries(table).flatMap(([kind, inputs]) => inputs.map((input) => [input, kind] as const));
const causedBy = (cause: unknown, Type: ErrorConstructor = Error) => new Type('outer', { cause });

describe('an HTTP status', () => {
  const statuses = rows({
    transient: [408, 429, 503, 529],
    'transient?': [500, 502, 504, 507, 524, 599],
    'permanent?': [302, 303],
    permanent: [307, 400, 404, 409, 422, 501, 505],
    bug: [401, 403, 407],
  });

  it.each(statuses)('%i is %s wherever a client puts it', (status, kind) => {
    const shapes = [
      { status },
      { statusCode: status },
      { response: { status } },
      { response: { statusCode: status } },
      { $metadata: { httpStatusCode: status } },
    ];
    expect(shapes.map((shape) => verdict(errorWith(shape)))).toEqual(Array(5).fill(kind));
    const thrown = [502, 504].includes(status)
      ? kind
      : kind.replace('?', '').replace('bug', 'permanent');
    expect(verdict(new HttpException('no', status))).toBe(thrown);
  });

  it("beats an API's own code that looks like a database's", () => {
    expect(verdict(errorWith({ status: 400, code: '40001' }))).toBe('permanent');
    expect(verdict(errorWith({ status: 503, code: '23505' }))).toBe('transient');
  });
});

describe('a code', () => {
  it.each(
    rows({
      transient: [
        ...['ECONNREFUSED', 'ENOTFOUND', 'EAI_AGAIN', '40001', '40P01', '53300', '57014', '55P03'],
        ...['08001', 'ER_LOCK_DEADLOCK', 'ER_LOCK_WAIT_TIMEOUT', 'ER_CON_COUNT_ERROR'],
        ...['P1001', 'P2034', 'P2037'],
      ],
      'transient?': [
        ...['ECONNRESET', 'ECONNABORTED', 'ETIMEDOUT', 'EPIPE', 'UND_ERR_SOCKET', '57P01', '08006'],
        ...['PROTOCOL_CONNECTION_LOST', 'P1008', 'P1017', 'ERR_CANCELED', 'ABORT_ERR'],
      ],
      permanent: ['23505', '23503', '22P02', 'ER_DUP_ENTRY', 'P2002', 'P2025'],
      bug: ['ERR_INVALID_URL', '28P01', 'ER_ACCESS_DENIED_ERROR', 'CERT_HAS_EXPIRED'],
    }),
  )('%s is %s', (code, kind) => {
    expect(verdict(errorWith({ code }))).toBe(kind);
    expect(verdict(causedBy(errorWith({ code })))).toBe(kind);
  });

  it.each(
    rows({
      transient: [8, 10],
      'transient?': [1, 2, 4, 13, 14, 15],
      permanent: [3, 5, 6, 9, 11, 12],
      bug: [7, 16],
    }),
  )('gRPC %i is %s', (code, kind) => {
    expect(verdict(errorWith({ code, details: '', metadata: {} }))).toBe(kind);
  });
});

describe('other shapes', () => {
  const aws = (name: string, rest = {}) =>
    errorWith({ name, $metadata: { httpStatusCode: 400 }, ...rest });
  const mongo = (...errorLabels: string[]) =>
    errorWith({ code: 11000, keyPattern: {}, errorLabels });
  const timeout = (started: boolean) => new ResilienceTimeoutError('p', 1, started);
  const refused = errorWith({ code: 'ECONNREFUSED' });

  it.each<[string, unknown, string]>([
    ['Prisma at start-up', errorWith({ errorCode: 'P1017' }), 'transient?'],
    ['a MongoDB conflict', mongo(), 'permanent'],
    ['a MongoDB write', mongo('RetryableWriteError'), 'transient?'],
    ['a MongoDB transaction', mongo('TransientTransactionError'), 'transient'],
    ['AWS throttling', aws('ThrottlingException'), 'transient'],
    ['AWS slowing down', aws('SlowDown'), 'transient'],
    ['AWS $retryable', aws('Other', { $retryable: {} }), 'transient'],
    ['AWS validation', aws('ValidationException'), 'permanent'],
    ['Sequelize', errorWith({ original: errorWith({ code: '23505' }) }), 'permanent'],
    ['TypeORM', errorWith({ driverError: errorWith({ code: '23505' }) }), 'permanent'],
    ['ky 2', causedBy(causedBy(errorWith({ code: 'ECONNRESET' }), TypeError)), 'transient?'],
    ["a DOMException's numeric code", new DOMException('', 'HierarchyRequestError'), 'transient?'],
    ["a process's exit status", errorWith({ status: 1 }), 'transient?'],
    ['a TypeError', new TypeError('x'), 'bug?'],
    ['a RangeError', new RangeError('x'), 'bug?'],
    ["another realm's ReferenceError", runInNewContext('new ReferenceError()'), 'bug?'],
    ['a TypeError with a transient cause', causedBy(refused, TypeError), 'transient'],
    ['a TypeError with a permanent cause', causedBy(new NotFoundException(), TypeError), 'bug'],
    ['an answer with a cause', new NotFoundException('', { cause: refused }), 'permanent'],
    ['what permanent() marks', permanent(errorWith({ status: 503 })), 'permanent'],
    ['a frozen error that it marks', causedBy(permanent(Object.freeze(new Error()))), 'permanent'],
    ['our timeout', timeout(true), 'transient?'],
    ['our timeout in a queue', timeout(false), 'transient'],
    ['an abort for it', errorWith({ name: 'AbortError', cause: timeout(true) }), 'transient?'],
    ['an RpcException', new RpcException('Insufficient funds'), 'permanent'],
    ['an RpcException with an object', new RpcException({ reason: 'no' }), 'permanent'],
    ['an RpcException with gRPC 14', new RpcException({ code: 14 }), 'transient?'],
    ['an RpcException with gRPC 16', new RpcException({ code: 16 }), 'permanent'],
    ['an RpcException with a 503', new RpcException({ statusCode: 503 }), 'transient'],
    ['an RpcException around a fault', new RpcException(refused), 'transient'],
    ['an RpcException around a 404', new RpcException(new NotFoundException()), 'permanent'],
    ["Kafka's retriable exception", new KafkaRetriableException('again'), 'transient?'],
    ['a GraphQLError', new GraphQLError('No such post'), 'permanent'],
    ['one around a fault', new GraphQLError('', { originalError: refused }), 'transient'],
    ["BullMQ's UnrecoverableError", new UnrecoverableError('Bad address'), 'permanent'],
    ["BullMQ's DelayedError", new DelayedError(), 'permanent'],
    [
      'Prisma around a deadlock',
      errorWith({
        code: 'P2039',
        meta: { driverAdapterError: { cause: { originalCode: '40P01', kind: 'postgres' } } },
      }),
      'transient',
    ],
    ["Prisma's adapter at a commit", causedBy({ kind: 'ConnectionClosed' }), 'transient?'],
    [
      'a closed connection of kafkajs',
      errorWith({ name: 'KafkaJSConnectionClosedError' }),
      'transient?',
    ],
    ['a closed channel of amqplib', new Error('channel closed'), 'transient?'],
    [
      "Elasticsearch's lost connection",
      errorWith({ name: 'ConnectionError', meta: { statusCode: 0 } }),
      'transient?',
    ],
    ["Azure's cut body", errorWith({ code: 'PARSE_ERROR', statusCode: 200 }), 'transient?'],
    ['a host that was not found', errorWith({ name: 'HostNotFoundError' }), 'transient?'],
    ['an order that was not found', new (class OrderNotFoundError extends Error {})(), 'permanent'],
    ["class-validator's list", [new ValidationError()], 'permanent?'],
    ["valibot's error", new ValiError([{ message: 'no' }] as never), 'permanent?'],
    [
      "a 503 of the user's around a client's error",
      new HttpException('', 503, { cause: new Error() }),
      'transient?',
    ],
    [
      'one around a refused connection',
      new HttpException('', 503, { cause: refused }),
      'transient',
    ],
    ['what uncertain() marks', causedBy(uncertain(errorWith({ status: 429 }))), 'transient?'],
    ['a WsException', new WsException('Not in this room'), 'permanent'],
  ])('%s', (_name, error, kind) => {
    expect(verdict(error)).toBe(kind);
  });
});

describe('what is not recognised', () => {
  it.each([undefined, null, 404, 1n, '', 'text', Symbol('s'), true, () => 1])(
    '%p is transient',
    (thrown) => {
      expect(verdict(thrown)).toBe('transient?');
    },
  );

  it('does not hide a field that can be read', () => {
    const error = errorWith({ status: 404 });
    for (const key of ['code', 'name', 'cause']) {
      Object.defineProperty(error, key, { get: () => JSON.parse('{') });
    }
    expect(verdict(error)).toBe('permanent');
  });

  it('is some kind, whatever its fields hold', () => {
    const keys = ['code', 'status', 'name', 'message', 'response', 'cause', 'config', 'details'];
    const shape = fc.dictionary(fc.constantFrom(...keys, 'errorLabels', 'getError'), fc.anything());
    const kinds = ['transient', 'permanent', 'bug', 'cancelled'];
    const property = fc.property(shape, (error) => kinds.includes(classify(error)));
    fc.assert(property, { seed: 1, numRuns: 500 });
  });
});

it.each([
  [{ name: 'BSONError' }, 'permanent?'],
  [{ name: 'MongoServerError', code: 51091 }, 'permanent?'],
  [{ name: 'MongoServerError', code: 10107 }, 'transient?'],
  [{ name: 'MongoServerSelectionError', reason: { commonWireVersion: 0 } }, 'transient'],
  [{ name: 'MongoServerSelectionError', reason: { commonWireVersion: 21 } }, 'transient?'],
  [{ message: '[DecimalError] Invalid argument: abc' }, 'permanent?'],
])('%j is %s', (fields, expected) => {
  expect(verdict(errorWith(fields))).toBe(expected);
});
