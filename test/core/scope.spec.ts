import { getEventListeners } from 'node:events';
import { describe, expect, it } from '@jest/globals';
import { follow, isAbortSignal } from '../../lib/core/caller-signal.js';
import { activeScope, Scope } from '../../lib/core/scope.js';

const why = { reason: 'why' };
const isCancelled = (scope: Scope) => scope.cancellation !== undefined;

describe('a scope', () => {
  it.each([0, 1, 2])('cancels its other children once child %d has ended', (ended) => {
    const parent = new Scope(undefined);
    const children = [0, 1, 2].map(() => new Scope(parent));
    children[ended].end();
    parent.cancel(why);
    expect(children.map(isCancelled)).toEqual([0, 1, 2].map((index) => index !== ended));
  });

  it('that has ended binds nobody, and cannot be cancelled', () => {
    const outer = new Scope(undefined, 200);
    const inner = new Scope(outer, 100);
    inner.end();
    inner.cancel(why);
    expect([isCancelled(inner), new Scope(inner).deadline]).toEqual([false, 200]);
    expect(activeScope(inner)).toBe(outer);
  });

  it('keeps its one signal, and its first reason', () => {
    const scope = new Scope(undefined);
    const { signal } = scope;
    expect(scope.signal).toBe(signal);
    scope.cancel(why);
    scope.cancel({ reason: 'later' });
    expect([signal.reason, scope.cancellation]).toEqual(['why', why]);
  });
});

describe("a caller's signal", () => {
  it('still cancels one call after another has left, and a later one after all have', () => {
    const caller = new AbortController();
    const [first, second, third] = [0, 1, 2].map(() => new Scope(undefined));
    const [leaveFirst, leaveSecond] = [first, second].map((it) => follow(caller.signal, it));
    const listeners = () => getEventListeners(caller.signal, 'abort').length;
    leaveFirst();
    expect(listeners()).toBe(1);
    leaveSecond();
    expect(listeners()).toBe(0);
    follow(caller.signal, third);
    caller.abort();
    expect([first, second, third].map(isCancelled)).toEqual([false, false, true]);
  });

  it.each([[null], [{ aborted: false }], [new EventTarget()], [new AbortController()]])(
    'is not %p',
    (value) => expect(isAbortSignal(value)).toBe(false),
  );
});
