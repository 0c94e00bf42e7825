import 'reflect-metadata';
import { it } from 'node:test';
import { cases } from './cases.js';

for (const { name, run } of cases) void it(name, { timeout: 60_000 }, run);
