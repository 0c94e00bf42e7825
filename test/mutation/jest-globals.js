// As much of Jest as the suites use, in a form that can run one test again and again.
import FakeTimers from '@sinonjs/fake-timers';
import { fn, ModuleMocker } from 'jest-mock';

export { expect } from 'expect';

/** Each has its `file`, `name` and `body`, and the `suites` around it, outermost first. */
export const tests = [];
const suites = [{ before: [], after: [] }];

function withEach(define) {
  const each = (rows) => (name, body) => {
    const table = rows.every(Array.isArray) ? rows : rows.map((row) => [row]);
    for (const row of table) define(name, () => body(...row));
  };
  return Object.assign(define, { each });
}

export async function collect(file, load) {
  suites.push({ name: file, before: [], after: [] });
  await load();
  suites.pop();
}

export const describe = withEach((name, body) => {
  suites.push({ name, before: [], after: [] });
  body();
  suites.pop();
});
export const it = withEach((name, body) => {
  tests.push({ id: String(tests.length), file: suites[1].name, name, body, suites: [...suites] });
});
export const beforeEach = (hook) => suites.at(-1).before.push(hook);
export const afterEach = (hook) => suites.at(-1).after.push(hook);

const FAKED = ['setTimeout', 'clearTimeout', 'setInterval', 'clearInterval', 'Date', 'performance'];
const mocker = new ModuleMocker(globalThis);
let clock;

export const jest = {
  fn,
  spyOn: mocker.spyOn.bind(mocker),
  restoreAllMocks: () => mocker.restoreAllMocks(),
  setTimeout: () => undefined,
  useFakeTimers({ now = Date.now() } = {}) {
    jest.useRealTimers();
    clock = FakeTimers.install({ now, toFake: FAKED });
  },
  useRealTimers() {
    clock?.uninstall();
    clock = undefined;
  },
  advanceTimersByTime: (ms) => clock.tick(ms),
  advanceTimersByTimeAsync: (ms) => clock.tickAsync(ms),
  setSystemTime: (time) => clock.setSystemTime(time),
  getTimerCount: () => clock.countTimers(),
};
