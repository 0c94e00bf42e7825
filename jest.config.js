export default {
  roots: ['<rootDir>/lib', '<rootDir>/test'],
  modulePathIgnorePatterns: ['<rootDir>/test/clients/'],
  testMatch: ['**/*.spec.ts'],
  testTimeout: 30_000,
  // Most suites wait for sockets and timers, so one core need not be kept free.
  maxWorkers: '100%',
  // Before Node 24, the async storages of finished suites slow every later promise in a process.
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
