import { once } from 'node:events';
import { get, type ServerResponse } from 'node:http';
import Anthropic from '@anthropic-ai/sdk';
import { describe, expect, it } from '@jest/globals';
import { Controller, Injectable, Sse } from '@nestjs/common';
import {
  Bulkhead,
  CircuitBreaker,
  currentCall,
  Fallback,
  OutboundRateLimit,
  Retry,
  Timeout,
} from 'nestjs-ballast';
import OpenAI from 'openai';
import { defer, type Observable } from 'rxjs';
import { type Reply, server, status } from '../http/server.js';
import { platforms, serve } from '../support/app.js';
import { delay, until } from '../support/async.js';

const open = (response: ServerResponse) =>
  response.writeHead(200, { 'content-type': 'text/event-stream' });
const chunk = (content: string) =>
  `data: ${JSON.stringify({ choices: [{ delta: { content } }] })}\n\n`;
const event = (type: string, rest = {}) =>
  `event: ${type}\ndata: ${JSON.stringify({ type, ...rest })}\n\n`;

const usage = `data: ${JSON.stringify({ choices: [], usage: { total_tokens: 7 } })}\n\n`;
const says =
  (...words: string[]): Reply =>
  (response) =>
    open(response).end(`${words.map(chunk).join('')}${usage}data: [DONE]\n\n`);
const stalls: Reply = (response) => open(response).write(chunk('Once'));
const breaksOff: Reply = (response) =>
  open(response).write(chunk('Once'), () => setTimeout(() => response.destroy(), 30));
const second: Reply = (response) =>
  open(response).end(
    event('content_block_delta', { delta: { type: 'text_delta', text: 'Second' } }) +
      event('message_stop'),
  );

const itemsIn = (text: string) =>
  [...text.matchAll(/^(?:event: (error)|data: (.*))$/gm)].map((match) => match[1] ?? match[2]);

describe.each(platforms)('a streamed answer on %s', (platform) => {
  async function start(...replies: Reply[]) {
    const [first, other] = [await server(...replies), await server(second)];
    const openai = new OpenAI({ apiKey: 'none', baseURL: first.url, maxRetries: 0 });
    const anthropic = new Anthropic({ apiKey: 'none', baseURL: other.url, maxRetries: 0 });
    const messages = [{ role: 'user' as const, content: 'Hello' }];

    @Injectable()
    class Chat {
      @Fallback('askAnthropic')
      @Retry({ attempts: 2, backoff: { delay: 0 } })
      @CircuitBreaker({ name: 'openai', minimumCalls: 3 })
      @OutboundRateLimit({
        name: 'tokens',
        limit: 10_000,
        interval: '1m',
        cost: () => 500,
        pauseOnRetryAfter: true,
      })
      @Bulkhead({ name: 'openai', maxConcurrent: 1, maxQueue: 0 })
      @Timeout({ attempt: '10s', idle: '1s' })
      async *answer(): AsyncGenerator<string> {
        const { signal, reportCost } = currentCall();
        const stream = await openai.chat.completions.create(
          { model: 'any', messages, stream: true },
          { signal },
        );
        for await (const { choices, usage } of stream) {
          reportCost(usage?.total_tokens);
          if (choices[0]?.delta.content) yield choices[0].delta.content;
        }
      }

      @Timeout({ attempt: '10s', idle: '1s' })
      async *askAnthropic(): AsyncGenerator<string> {
        const { signal } = currentCall();
        const stream = await anthropic.messages.create(
          { model: 'any', max_tokens: 9, messages, stream: true },
          { signal },
        );
        for await (const event of stream) {
          if (event.type === 'content_block_delta' && event.delta.type === 'text_delta')
            yield event.delta.text;
        }
      }
    }
    @Controller()
    class ChatController {
      constructor(private readonly chat: Chat) {}

      @Sse()
      @Timeout({ idle: '1m' })
      async *answer() {
        for await (const data of this.chat.answer()) yield { data };
      }
    }
    const app = await serve(platform, { controllers: [ChatController], providers: [Chat] });
    const ask = async () => itemsIn(await (await app.get('/')).text());
    return {
      ...app,
      ask,
      requests: first.requests,
      slots: () => app.resilience.snapshot().bulkheads[0]!.active,
    };
  }

  it('arrives whole after a retry, and is charged its real usage', async () => {
    const { ask, resilience } = await start(status(503), says('Once', 'upon'));
    expect(await ask()).toEqual(['Once', 'upon']);
    expect(resilience.snapshot().rateLimits).toMatchObject([{ used: 507 }]);
  });

  it('comes from the second provider while the first asks for a pause', async () => {
    const { ask, requests } = await start(status(429, { 'retry-after': '120' }));
    expect([await ask(), await ask(), requests.length]).toEqual([['Second'], ['Second'], 1]);
  });

  it('that stalls ends with an error, though the SDK swallows the abort', async () => {
    const { ask, requests, slots } = await start(stalls);
    expect((await ask()).slice(0, 2)).toEqual(['Once', 'error']);
    await until(() => requests[0]!.cut && slots() === 0);
  });

  it('that always breaks off opens the breaker, and the second provider takes over', async () => {
    const { ask } = await start(breaksOff);
    for (let n = 0; n < 3; n++) expect((await ask()).slice(0, 2)).toEqual(['Once', 'error']);
    expect(await ask()).toEqual(['Second']);
  });

  it('waits for a client that does not read, and stops when it leaves', async () => {
    const sent = { chunks: 0 };
    const floods: Reply = async (response) => {
      for (open(response); !response.destroyed; sent.chunks++) {
        if (!response.write(chunk('x'.repeat(10_000)))) await once(response, 'drain');
      }
    };
    const { url, requests, slots, events } = await start(floods);
    const [response] = await once(get(url), 'response');
    await until(async () => {
      const { chunks } = sent;
      await delay(1200);
      return chunks === sent.chunks;
    }, 25_000);
    expect([slots(), requests[0]!.cut, events]).toEqual([1, false, []]);
    response.destroy();
    await until(() => requests[0]!.cut && slots() === 0);
  }, 40_000);

  it('stops a provider that is thinking when the client leaves', async () => {
    const { url, requests, events } = await start(stalls);
    const [response] = await once(get(url), 'response');
    await once(response, 'data');
    await until(() => requests.length === 1);
    await delay(50);
    response.destroy();
    await until(() => requests[0]!.cut);
    expect(events).toEqual([]);
  });
});

describe.each(platforms)('an @Sse route on %s, whose response Nest has opened', (platform) => {
  const retry = Retry({ attempts: 2, backoff: { delay: 0 } });
  async function failLate() {
    await delay(30);
    throw new Error('down');
  }

  @Controller()
  class Feed {
    @Sse('generator')
    @retry
    @Timeout('300ms')
    async *generator() {
      if (currentCall().attempt === 1) await once(currentCall().signal, 'abort');
      yield { data: `attempt ${currentCall().attempt}` };
    }

    @Sse('observable')
    @retry
    observable(): Observable<{ data: string }> {
      const { attempt } = currentCall();
      return defer(async () => {
        if (attempt === 1) await failLate();
        return { data: `attempt ${attempt}` };
      });
    }

    @Sse('replaced')
    @Fallback({ value: { data: 'stand-in' } })
    async *replaced() {
      await failLate();
      yield { data: 'own' };
    }

    @Sse('begun')
    @Fallback({ value: { data: 'stand-in' } })
    @retry
    async *begun() {
      yield { data: 'own' };
      await failLate();
    }
  }

  it.each([
    ['generator', 'is retried before its first item', ['attempt 2']],
    ['observable', 'is retried before its first item', ['attempt 2']],
    ['replaced', 'falls back before its first item', ['stand-in']],
    ['begun', 'is neither after it', ['own', 'error']],
  ])('/%s %s', async (path, _title, expected) => {
    const { get } = await serve(platform, { controllers: [Feed] });
    const text = await (await get(`/${path}`)).text();
    expect(itemsIn(text).slice(0, 2)).toEqual(expected);
  });
});
