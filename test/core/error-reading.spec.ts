import { expect, it } from '@jest/globals';
import { classify } from 'nestjs-ballast';
import { causeChain } from '../../lib/classify/cause-chain.js';
import { isUncertain } from '../../lib/classify/classify.js';
import { abortError } from '../../lib/classify/errors.js';

const failure = (fields: object, message = 'x') => Object.assign(new Error(message), fields);
const abortedBy = (reason: unknown) =>
  failure({ code: 'ERR_CANCELED', config: { signal: { reason } } });

it.each<[string, unknown, string, boolean]>([
  ['a closed connection, as a string', 'Connection closed', 'transient', true],
  ['a missing handler, as a string', 'There is no matching message handler', 'permanent', false],
  ["a driver's timeout, by its message", new Error('Query read timeout'), 'transient', true],
  ["axios's network error", failure({ code: 'ERR_NETWORK' }), 'transient', true],
  ["axios's abort by a timeout", abortedBy(failure({ name: 'TimeoutError' })), 'transient', true],
  ["ioredis's aborted command", failure({ name: 'AbortError', command: {} }), 'transient', true],
  ["a client's own abort", failure({ name: 'AbortError' }), 'transient', true],
  ["axios's abort by us", abortedBy(abortError('stop')), 'cancelled', true],
  ['a failure after a 200', failure({ response: { status: 200 } }), 'transient', true],
  ['a status that HTTP has not', failure({ status: 600 }), 'transient', true],
  ['a gRPC error without metadata', failure({ code: 5, details: 'x' }), 'permanent', false],
  ["Mongo's code alone", failure({ code: 11_000 }), 'transient', true],
  [
    'a commit of unknown result',
    failure({ errorLabels: ['UnknownTransactionCommitResult'] }),
    'transient',
    true,
  ],
  ["a microservice's refusal", { status: 'error', message: 'No such user' }, 'permanent', false],
  [
    "a microservice's crash",
    { status: 'error', message: 'Internal server error' },
    'transient',
    true,
  ],
])('reads %s', (_, error, kind, uncertain) => {
  expect([classify(error), isUncertain(error)]).toEqual([kind, uncertain]);
});

it('follows causes 16 deep', () => {
  let error = new Error('root');
  for (let depth = 0; depth < 30; depth++) error = new Error('wrapper', { cause: error });
  expect(causeChain(error)).toHaveLength(16);
});
