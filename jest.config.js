/** Simulations of hours, real overload, and outages in real time. They add about eight minutes. */
const LONG = ['learnt/', 'bulkhead/under-load', 'e2e/shop', 'lab/run'];
const runsLong = process.env.LONG_TESTS === '1';
// `.ci/run` fails on this line.
if (!runsLong) console.error('SKIPPED: the long suites. Run them with: LONG_TESTS=1 npm test');

export default {
  roots: ['<rootDir>/lib', '<rootDir>/test'],
  modulePathIgnorePatterns: ['<rootDir>/test/clients/'],
  testMatch: ['**/*.spec.ts'],
  testTimeout: 30_000,
  testPathIgnorePatterns: runsLong ? [] : LONG.map((path) => `<rootDir>/test/${path}`),
  // Real overload needs a core to spare.
  maxWorkers: runsLong ? '50%' : '100%',
  // Jest keeps the modules of every suite that it has run.
  workerIdleMemoryLimit: '400MB',
  extensionsToTreatAsEsm: ['.ts'],
  setupFilesAfterEnv: ['<rootDir>/test/support/setup.ts'],
  transform: { '\\.ts$': ['ts-jest', { useESM: true, tsconfig: '<rootDir>/test/tsconfig.json' }] },
  moduleNameMapper: {
    // Before Node 24.9 Jest cannot require() the ESM-only major that @fastify/middie asks for.
    '^path-to-regexp$': '<rootDir>/node_modules/path-to-regexp',
    '^nestjs-ballast$': '<rootDir>/lib/index.ts',
    '^nestjs-ballast/(\\w+)$': '<rootDir>/lib/$1/index.ts',
    '^(\\.{1,2}/.*)\\.js$': ['$1.js', '$1.ts'],
  },
};
