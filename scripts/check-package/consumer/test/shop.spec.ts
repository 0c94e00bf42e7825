import 'reflect-metadata';
import { Test } from '@nestjs/testing';
import { ResilienceModule, ResilienceService } from 'nestjs-ballast';
import { resilienceTestKit } from 'nestjs-ballast/testing';
import { expect, it, timers } from './runner.js';
import { cases } from '../src/cases.js';
import { PricesService } from '../src/prices.service.js';

for (const { name, run } of cases) it(name, run);

it('times out, backs off and cools a breaker down on fake timers', async () => {
  const rates = { timeout: '1s', circuitBreaker: { minimumCalls: 1, openDuration: '1h' } };
  const module = await Test.createTestingModule({
    imports: [ResilienceModule.forRoot({ presets: { rates } })],
    providers: [PricesService],
  }).compile();
  const prices = module.get(PricesService);
  const breaker = module.get(ResilienceService).circuitBreaker('rates');
  const kit = resilienceTestKit(module);
  timers.useFakeTimers();
  try {
    kit.hang('PricesService.quote');
    const quote = prices.quote('a');
    await timers.advanceTimersByTimeAsync(31_000);
    expect(await quote).toBe('list a');
    expect(kit.events('timeout')).toHaveLength(3);

    kit.fail('rates');
    await expect(prices.rate()).rejects.toThrow('Injected failure');
    expect(breaker.state).toBe('open');
    await timers.advanceTimersByTimeAsync(3_600_000);
    expect(breaker.state).toBe('half-open');
  } finally {
    timers.useRealTimers();
    await module.close();
  }
});
