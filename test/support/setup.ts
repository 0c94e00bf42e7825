import 'reflect-metadata';
import { afterEach, beforeEach, jest } from '@jest/globals';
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
