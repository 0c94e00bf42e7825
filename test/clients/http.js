import { createServer } from 'node:http';
import Anthropic from '@anthropic-ai/sdk';
import { SendMessageCommand, SQSClient } from '@aws-sdk/client-sqs';
import axios from 'axios';
import got from 'got';
import OpenAI from 'openai';
import Stripe from 'stripe';
import { request } from 'undici';
import { listen, MARK, networkFaults } from './faults.js';

process.env.AWS_EC2_METADATA_DISABLED = 'true';

const json = (status, body, headers) => (response) =>
  response
    .writeHead(status, { 'content-type': 'application/json', ...headers })
    .end(JSON.stringify(body));
const problem = (status, type, headers) =>
  json(
    status,
    { __type: type, message: type, error: { type, code: type, message: type } },
    headers,
  );

async function serve(...replies) {
  let turn = 0;
  const server = createServer((incoming, response) =>
    incoming
      .resume()
      .on('end', () => replies[Math.min(turn++, replies.length - 1)](response, server)),
  );
  const port = await listen(server);
  return { port, url: `http://127.0.0.1:${port}` };
}

const message = { model: 'model', max_tokens: 1, messages: [{ role: 'user', content: MARK }] };

const stripe = ({ port }, { timeout, retries = 0 } = {}) =>
  new Stripe('sk_test_dummy', {
    ...{ host: '127.0.0.1', port, protocol: 'http' },
    ...{ timeout, maxNetworkRetries: retries, telemetry: false },
  }).charges.create({ description: MARK });

const openai = ({ url }, { timeout, fetch } = {}) =>
  new OpenAI({
    apiKey: 'dummy',
    baseURL: url,
    timeout,
    fetch,
    maxRetries: 0,
  }).chat.completions.create(message);

const aws = ({ url }, { timeout, retries = 0 } = {}) =>
  new SQSClient({
    endpoint: url,
    region: 'test',
    credentials: { accessKeyId: 'dummy', secretAccessKey: 'dummy' },
    maxAttempts: 1 + retries,
    requestHandler: { requestTimeout: timeout, throwOnRequestTimeout: true },
  }).send(new SendMessageCommand({ QueueUrl: url, MessageBody: MARK }));

const writes = {
  Stripe: stripe,
  OpenAI: openai,
  Anthropic: ({ url }, { timeout } = {}) =>
    new Anthropic({ apiKey: 'dummy', baseURL: url, timeout, maxRetries: 0 }).messages.create(
      message,
    ),
  'AWS SDK': aws,
  axios: ({ url }, { timeout } = {}) => axios.post(url, MARK, { timeout, proxy: false }),
  got: ({ url }, { timeout } = {}) => got.post(url, { body: MARK, timeout: { request: timeout } }),
  undici: async ({ url }, { timeout } = {}) => {
    const response = await request(url, { method: 'POST', body: MARK, headersTimeout: timeout });
    const body = await response.body.text();
    if (response.statusCode >= 400) throw new Error(body, { cause: response });
  },
};

const answers = {
  'cut body': (response) =>
    response
      .writeHead(200, { 'content-type': 'application/json', 'content-length': 100 })
      .write('{"id":', () => response.destroy()),
  429: problem(429, 'rate_limit_error'),
  500: problem(500, 'api_error'),
  502: (response) =>
    response.writeHead(502, { 'content-type': 'text/html' }).end('<h1>Bad Gateway</h1>'),
  503: problem(503, 'api_error'),
  'bad input': problem(400, 'invalid_request_error'),
  duplicate: problem(409, 'conflict'),
};

const answered = (write, replies, options) => async () => write(await serve(...replies), options);
/** It takes the request, and then goes away without an answer. */
const dies = (_response, server) => server.close().closeAllConnections();
const seeOther = (response) => response.writeHead(303, { location: '/receipt' }).end();

export async function scenes() {
  const healthy = await serve(json(200, {}));
  const table = Object.entries(writes).map(([client, write]) => {
    const faults = Object.entries(answers).map(([fault, reply]) => [
      fault,
      answered(write, [reply]),
    ]);
    return [client, { ...networkFaults(healthy, write), ...Object.fromEntries(faults) }];
  });
  const others = {
    'Stripe is refused after a lost answer': answered(stripe, [dies], { retries: 1 }),
    'AWS is refused after a lost answer': answered(aws, [dies], { retries: 1 }),
    'Stripe declines a card': answered(stripe, [problem(402, 'card_error')]),
    'Stripe says to retry a 400': answered(stripe, [
      problem(400, 'lock', { 'stripe-should-retry': 'true' }),
    ]),
    'OpenAI has no credit': answered(openai, [problem(429, 'insufficient_quota')]),
    'axios has no credit': answered(writes.axios, [problem(429, 'insufficient_quota')]),
    'got has no credit': answered(writes.got, [problem(429, 'insufficient_quota')]),
    'axios is over a limit of Google': answered(writes.axios, [
      json(403, { error: { errors: [{ reason: 'rateLimitExceeded' }] } }),
    ]),
    'AWS throttles': answered(aws, [problem(403, 'RequestThrottled')]),
    'AWS is over a limit': answered(aws, [problem(400, 'LimitExceededException')]),
    'axios is redirected to a 404': answered(writes.axios, [seeOther, problem(404, 'missing')]),
    'got is redirected to a 404': answered(writes.got, [seeOther, problem(404, 'missing')]),
  };
  return { ...Object.fromEntries(table), others };
}
