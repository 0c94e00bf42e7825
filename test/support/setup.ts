import 'reflect-metadata';
import { AsyncLocalStorage } from 'node:async_hooks';
import { afterAll, afterEach, beforeEach, jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { cleanUp } from './cleanup.js';
import { logs, recordingLogger } from './logs.js';

beforeEach(() => {
  logs.length = 0;
  Logger.overrideLogger(recordingLogger);
});

afterEach(async () => {
  jest.useRealTimers();
  jest.restoreAllMocks();
  await cleanUp();
});

// Before Node 24, each storage of a finished suite would slow every later promise in its process.
afterAll(() => {
  for (const key of Object.getOwnPropertySymbols(globalThis)) {
    const shared = key.description?.startsWith('nestjs-ballast.') && globalThis[key];
    if (shared instanceof AsyncLocalStorage) shared.disable();
  }
});
