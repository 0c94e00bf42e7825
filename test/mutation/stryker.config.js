export default {
  plugins: ['./test/mutation/runner.js'],
  testRunner: 'resident',
  testRunnerNodeArgs: ['--expose-gc'],
  // Only ever in Stryker's sandbox: it puts each compiled file beside its source.
  buildCommand: 'tsc -p test/mutation',
  mutate: [
    'lib/{core,context,contract,support,policies}/**/*.ts',
    // The fleet's forms need Redis.
    '!lib/policies/*/{fleet-*,breaker-*,slot-*}.ts',
    // Log texts, and a controller that only long simulations can judge.
    '!lib/**/{log,adaptive-limit,latency-round}.ts',
  ],
  mutator: { excludedMutations: ['StringLiteral'] },
  ignoreStatic: true,
  disableTypeChecks: false,
  reporters: ['json', 'html', 'progress-append-only'],
};
