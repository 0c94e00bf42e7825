export default {
  plugins: ['./test/mutation/runner.js'],
  testRunner: 'resident',
  testRunnerNodeArgs: ['--expose-gc'],
  // Only ever in Stryker's sandbox: it puts each compiled file beside its source.
  buildCommand: 'tsc -p test/mutation',
  mutate: [
    'lib/{core,timeout,retry,circuit-breaker,bulkhead,fallback,hedge,rate-limit,idempotency}/*.ts',
    // Tables, log texts and OpenAPI, and a controller that only long simulations can judge.
    '!lib/**/{error-tables,event-log,openapi,adaptive-limit,latency-round}.ts',
  ],
  mutator: { excludedMutations: ['StringLiteral'] },
  ignoreStatic: true,
  disableTypeChecks: false,
  reporters: ['json', 'html', 'progress-append-only'],
};
