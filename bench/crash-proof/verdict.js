const UNKNOWN = 'IDEMPOTENCY_OUTCOME_UNKNOWN';

/** What is wrong with one key, given its effects and its callers' final answers. */
export function violationOf(mode, effects, answers) {
  const mayRefuse = mode.onUnknown === 'refuse' && !mode.transactional;
  const mayRerun = mode.onUnknown === 'rerun' && !mode.transactional;
  const accepted = answers.filter(({ status }) => status === 201);
  const odd = answers.find(
    ({ status, code }) => status !== 201 && !(mayRefuse && code === UNKNOWN),
  );
  const unexcused = effects.filter(({ recovered }) => !(mayRerun && recovered));
  const replayed = new Set(accepted.filter(({ replayed }) => replayed).map(({ id }) => id));

  if (odd) return `answered with ${odd.code ?? odd.status}`;
  if (unexcused.length > 1) return `${unexcused.length} effects that no recovery explains`;
  if (accepted.some(({ id }) => !effects.some((effect) => effect.id === id))) {
    return 'an answer that names no effect of this key';
  }
  return replayed.size > 1 ? 'replays that differ' : undefined;
}

/** `answers` maps every key to its callers' final answers. */
export function judge(mode, ledger, answers) {
  const effectsOf = new Map([...answers.keys()].map((key) => [key, []]));
  for (const effect of ledger) effectsOf.get(effect.key).push(effect);

  const verdict = { once: 0, never: 0, repeated: 0, refused: 0, violations: [] };
  for (const [key, effects] of effectsOf) {
    verdict[['never', 'once'][effects.length] ?? 'repeated']++;
    if (answers.get(key).some(({ code }) => code === UNKNOWN)) verdict.refused++;
    const violation = violationOf(mode, effects, answers.get(key));
    if (violation) verdict.violations.push(`${key}: ${violation}`);
  }
  return verdict;
}

/** `lines` are in the order in which they were written: one when a step runs, and one when it has finished. */
export function judgeSteps(lines) {
  const verdict = { stepRuns: 0, stepsRerun: 0, stepsReplayed: 0, violations: [] };
  const steps = new Map();
  for (const { key, step, id, finished, recovered } of lines) {
    const name = `${key}, ${step}`;
    const seen = steps.get(name) ?? { runs: 0 };
    steps.set(name, seen);
    const object = (problem) => verdict.violations.push(`${name}: ${problem}`);
    if (finished) {
      if (seen.result) verdict.stepsReplayed++;
      if ((seen.result ??= id) !== id) object('finished with two results');
      continue;
    }
    verdict.stepRuns++;
    if (seen.runs++ > 0) verdict.stepsRerun++;
    if (seen.result) object('ran again after it had finished');
    if (!recovered && (seen.unexcused = (seen.unexcused ?? 0) + 1) > 1)
      object('ran again in silence');
  }
  return verdict;
}
