import { describeBreaker, describeLimits, STANDARD } from '../limits.js';
import { drive, schedule } from '../load.js';
import { percentGood } from '../measures.js';
import { CONTENDERS, sideBySide } from '../rig.js';

const DEPTH = 3;
const TARGET = 1.15;
const PATIENCE_MS = 10_000;
const RETRIES = { timeout: { total: PATIENCE_MS }, retry: { attempts: 3, delay: 20 } };
const WITH_BREAKER = { ...RETRIES, breaker: STANDARD.breaker };

function measure(contenders, { limits, failShare, rate, seconds }) {
  const entries = contenders.map((contender) => ({ contender, limits, depth: DEPTH }));
  return sideBySide(entries, async ({ url, backend }) => {
    const before = await backend.ask({ failShare });
    const requests = await drive(url, schedule({ rate, seconds }), { patienceMs: PATIENCE_MS });
    const after = await backend.ask({});
    return { calls: (after.calls - before.calls) / requests.length, good: percentGood(requests) };
  });
}

// Under 1, requests were lost on the way down, which is no credit to the budget.
function targetFor({ calls }) {
  return { text: `from 1 to ${TARGET}`, met: calls >= 1 && calls <= TARGET };
}

export async function storm({ scale, progress }) {
  // A whole number of the retry budget's 10 s windows, so that the figure is the sustained one.
  const seconds = 10 * scale;
  const quiet = { limits: RETRIES, failShare: 1, rate: 10, seconds };
  const busy = { ...quiet, rate: 250, seconds: 2 * seconds };
  const guarded = { ...quiet, limits: WITH_BREAKER, rate: 50 };
  const flaky = { ...guarded, failShare: 0.3, rate: 80 };
  const libraries = CONTENDERS.slice(1);

  progress('quiet, retries alone');
  const whenQuiet = await measure(CONTENDERS, quiet);
  progress('busy, retries alone');
  const whenBusy = [undefined, undefined, ...(await measure(['ballast', 'bare'], busy))];
  progress('with breakers');
  const whenGuarded = [undefined, ...(await measure(libraries, guarded))];
  progress('some calls fail');
  const whenFlaky = [undefined, ...(await measure(libraries, flaky))];

  const name = ({ failShare, rate, limits }) =>
    `${failShare * 100}% fail, ${rate}/s, ${limits.breaker ? 'with breakers' : 'retries alone'}`;
  const callRows = [
    [quiet, whenQuiet],
    [busy, whenBusy],
    [guarded, whenGuarded],
    [flaky, whenFlaky],
  ].map(([scenario, results]) => ({
    group: name(scenario),
    label: `Calls per request: ${name(scenario)}`,
    values: results.map((result) => result?.calls),
    digits: 2,
    margin: 0.05,
    target: scenario === busy && targetFor(results[2]),
  }));

  return {
    setup:
      `${DEPTH} services in a row above a dependency that answers 503, for ${seconds} s ` +
      `(${busy.seconds} s at ${busy.rate} requests a second). Both libraries, in each service: ` +
      `${describeLimits(RETRIES)}; where stated, ${describeBreaker(WITH_BREAKER.breaker)}. ` +
      `Unprotected is a loop of ${RETRIES.retry.attempts} attempts.`,
    rows: [
      ...callRows,
      {
        label: `Requests answered: ${name(flaky)}`,
        unit: '%',
        values: whenFlaky.map((result) => result?.good),
        higherIsBetter: true,
        margin: 2,
      },
    ],
    chart: {
      title: 'What three retrying services do to their dependency',
      x: 'Calls at the bottom for each user request',
      digits: 2,
      groups: callRows.map(({ group, values }) => ({ label: group, values })),
    },
  };
}
