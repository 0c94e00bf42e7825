import { Logger } from '@nestjs/common';
import { LRUCache } from 'lru-cache';
import { causeChain } from '../classify/cause-chain.js';
import { classify } from '../classify/classify.js';
import { backgroundTimer, now } from './clock.js';
import { messageOf } from './errors.js';
import type { ResilienceEvent, WithheldReason } from './events.js';
import { guarded, isObject } from './types.js';

const QUIET_MS = 30_000;
const MAX_TOPICS = 2_000;
/** A breaker may open, close and open again before its lines are held back. */
const FREE_STATE_LINES = 3;
/** One dependency's outage may degrade hundreds of methods, each of them a topic. */
const MAX_GROUP_LINES = 20;
const TOO_MANY = 'More policies are in trouble than are logged. Events and metrics have them all.';

const WITHHELD_ADVICE: Record<WithheldReason, string> = {
  budget: 'its retry budget is spent. To allow more, raise `budget`, or set it to false',
  'retried-below': 'an inner retry had already given up on it. To retry it too, set `retryIf`',
  'server-said-no': 'the server asked for no retry. To retry all the same, set `retryIf`',
  'response-begun': 'a part of its response had been sent. Retry the call that fetches the data',
  'stream-used': 'a stream among its arguments had been used. Open the stream inside the method',
  'unsafe-write':
    'it had sent a POST or PATCH without an Idempotency-Key, which may have taken effect. ' +
    'Send a key or, if repeating it is safe, set `idempotent: true`',
};

interface Line {
  readonly level: 'log' | 'warn' | 'error';
  readonly text: string;
  readonly stack?: string;
}

interface Topic {
  quietUntil: number;
  written: number;
  heldBack: number;
  latest?: Line;
}

/** Text from outside is quoted, so that it cannot forge a log line. */
export function quote(text: string): string {
  return JSON.stringify(text.length > 300 ? `${text.slice(0, 300)}…` : text);
}

/** An error's message and that of its innermost cause, since "fetch failed" alone says nothing. */
export function explain(error: unknown): string {
  const message = messageOf(error);
  const root = guarded(() => causeChain(error).at(-1));
  // A refused connection to a name with several addresses has a code and no message.
  const cause = root && (messageOf(root) || guarded(() => root.code));
  const isNews = typeof cause === 'string' && !message.includes(cause);
  return isNews ? `${quote(message)}, caused by ${quote(cause)}` : quote(message);
}

/** Writes what an operator should know to Nest's logger, a few lines per topic in 30 s at most. */
export class EventLog {
  private readonly logger = new Logger('Resilience');
  // Sized rather than counted, so that the cache is not allocated up front.
  private readonly topics = new LRUCache<string, Topic>({
    maxSize: MAX_TOPICS,
    sizeCalculation: () => 1,
  });

  warnOnce(text: string, topic = text): void {
    if (this.topics.get(topic)) return;
    this.topics.set(topic, { quietUntil: Infinity, written: 1, heldBack: 0 });
    this.print({ level: 'warn', text });
  }

  /** For a fault in the user's own code, which the call survives. */
  fault(what: string, error: unknown): void {
    this.summarise('faults', what, () => ({
      level: 'error',
      text: `${what}: ${explain(error)}`,
      stack: stackFrames(error),
    }));
  }

  /** Writes "`subject` `change`". A subject that flaps has its changes summarised. */
  stateChange(subject: string, level: Line['level'], change: string): void {
    const topic = this.topic(`state ${subject}`);
    const line = { level, text: `${subject} ${change}` };
    if (topic.written < FREE_STATE_LINES) {
      this.write(topic, line, topic.heldBack);
      return;
    }
    topic.latest = line;
    if (topic.heldBack++ > 0) return;
    // The last change is always written, or the log could end on "opened" for a closed breaker.
    backgroundTimer(topic.quietUntil - now(), () => {
      if (topic.latest) this.write(topic, topic.latest, topic.heldBack - 1);
    });
  }

  record(event: ResilienceEvent): void {
    const { policy } = event;
    switch (event.type) {
      case 'circuit-open':
        this.breakerChange(event, 'warn', `opened (${event.reason})`);
        break;
      case 'circuit-closed':
        this.breakerChange(event, 'log', 'closed');
        break;
      case 'distributed-state-lost':
        this.stateChange(
          'Distributed state',
          'warn',
          `is out of reach, so each instance keeps its own limits: ${explain(event.error)}`,
        );
        break;
      case 'distributed-state-restored':
        this.stateChange('Distributed state', 'log', 'is shared again');
        break;
      case 'retry-withheld':
        this.warnOnce(`${policy} did not retry a failure: ${WITHHELD_ADVICE[event.reason]}.`);
        break;
      case 'bulkhead-rejected':
        this.warn(event, () => `Bulkhead ${policy} is full and turns calls away`);
        break;
      case 'rate-limited':
        this.warn(event, () => `Rate limit ${policy} is reached and turns calls away`);
        break;
      case 'bulkhead-reclaimed':
        this.warn(event, () => `${event.method} ignores its signal; its slot was taken back`);
        break;
      case 'idempotent-recovered':
        this.warn(event, () => `${policy} runs again for a key whose first outcome is unknown`);
        break;
      case 'idempotency-store-failed':
        this.warn(event, () => `${policy}: the store failed: ${explain(event.error)}`);
        break;
      case 'fallback':
        if (classify(event.error) === 'bug') {
          this.fault(`${policy} fell back on what looks like a bug`, event.error);
        } else {
          this.warn(
            event,
            () => `${policy} is degraded (${event.label}) after ${explain(event.error)}`,
          );
        }
        break;
      default:
    }
  }

  private warn(event: ResilienceEvent, text: () => string): void {
    this.summarise('warnings', `${event.type} ${event.policy}`, () => ({
      level: 'warn',
      text: text(),
    }));
  }

  private breakerChange(event: ResilienceEvent, level: Line['level'], change: string): void {
    const partition = event.partition === undefined ? '' : `for ${quote(event.partition)} `;
    this.stateChange(`Circuit breaker ${event.policy}`, level, partition + change);
  }

  /** Keeps to one line for each topic, and to `MAX_GROUP_LINES` for its whole group. */
  private summarise(group: 'faults' | 'warnings', name: string, line: () => Line): void {
    const topic = this.topic(name);
    if (topic.written > 0) {
      topic.heldBack++;
      return;
    }
    const all = this.topic(`all ${group}`);
    if (all.written < MAX_GROUP_LINES) {
      this.write(topic, line(), topic.heldBack);
    } else {
      topic.heldBack++;
      if (all.written === MAX_GROUP_LINES) this.print({ level: 'warn', text: TOO_MANY });
    }
    all.written++;
  }

  private topic(name: string): Topic {
    let topic = this.topics.get(name);
    if (!topic) this.topics.set(name, (topic = { quietUntil: -Infinity, written: 0, heldBack: 0 }));
    const time = now();
    if (time >= topic.quietUntil) Object.assign(topic, { quietUntil: time + QUIET_MS, written: 0 });
    return topic;
  }

  private write(topic: Topic, line: Line, skipped: number): void {
    Object.assign(topic, { written: topic.written + 1, heldBack: 0, latest: undefined });
    const summary = skipped > 0 ? ` (and ${skipped} more since the last such line)` : '';
    this.print({ ...line, text: line.text + summary });
  }

  private print({ level, text, stack }: Line): void {
    try {
      if (stack) this.logger.error(text, stack);
      else this.logger[level](text);
    } catch {
      // A broken logger must not fail a call, and there is nowhere left to report it.
    }
  }
}

/** The stack without the message, which was written quoted. */
function stackFrames(error: unknown): string | undefined {
  const stack = guarded(() => isObject(error) && error.stack);
  return typeof stack === 'string' ? stack.replace(messageOf(error), '') : undefined;
}
