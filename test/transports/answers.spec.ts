import { expect, it } from '@jest/globals';
import { RpcException } from '@nestjs/microservices';
import { WsException } from '@nestjs/websockets';
import { DelayedError, RateLimitError, UnrecoverableError, WaitingChildrenError } from 'bullmq';
import { GraphQLError } from 'graphql';
import { classify } from 'nestjs-ballast';

it.each([
  ['RpcException with text', new RpcException('no such order'), 'permanent'],
  ['RpcException with NOT_FOUND', new RpcException({ code: 5, message: 'no' }), 'permanent'],
  ['RpcException with PERMISSION_DENIED', new RpcException({ code: 7 }), 'permanent'],
  ['RpcException with UNAVAILABLE', new RpcException({ code: 14 }), 'transient'],
  ['RpcException with a 503', new RpcException({ statusCode: 503 }), 'transient'],
  ['RpcException around an unknown error', new RpcException(new Error('down')), 'transient'],
  ['WsException', new WsException('not allowed'), 'permanent'],
  ['GraphQLError', new GraphQLError('bad input'), 'permanent'],
  ['UnrecoverableError', new UnrecoverableError('bad job'), 'permanent'],
  ['DelayedError', new DelayedError(), 'permanent'],
  ['WaitingChildrenError', new WaitingChildrenError(), 'permanent'],
  ['RateLimitError', new RateLimitError(), 'permanent'],
])('classifies %s', (_name, error, kind) => {
  expect(classify(error)).toBe(kind);
});
