import { Body, Controller, Get, Post, Res } from '@nestjs/common';
import { HealthCheck, HealthCheckService } from '@nestjs/terminus';
import { currentCall, Degrade, Idempotent, ResilienceService, Timeout } from 'nestjs-ballast';
import { ResilienceHealthIndicator } from 'nestjs-ballast/health';
import { filter } from 'rxjs';
import { PricesService } from './prices.service.js';

interface Reply {
  header(name: string, value: string): unknown;
}

@Controller()
export class ShopController {
  charges = 0;

  constructor(
    private readonly prices: PricesService,
    private readonly resilience: ResilienceService,
    private readonly health: HealthCheckService,
    private readonly indicator: ResilienceHealthIndicator,
  ) {}

  @Post('orders')
  @Idempotent()
  async order(@Body() body: { amount: number }, @Res({ passthrough: true }) reply: Reply) {
    reply.header('Location', `/orders/${++this.charges}`);
    return { id: this.charges, amount: body.amount };
  }

  @Get('quote')
  async quote() {
    return { price: await this.prices.quote('a') };
  }

  @Get('rate')
  rate() {
    return this.prices.rate();
  }

  @Get('banner')
  @Degrade((_error, context) => ({ skipped: context.getHandler().name }))
  async banner() {
    await this.prices.slow();
  }

  @Get('deadline')
  @Timeout('1m')
  async deadline() {
    return { remainingMs: currentCall().remainingMs };
  }

  @Get('terminus')
  @HealthCheck()
  check() {
    return this.health.check([() => this.indicator.check()]);
  }

  // With `declaration` on, as Nest has it, these compile only if their types can be written out.

  inferred() {
    const snapshot = this.resilience.snapshot();
    return {
      ...snapshot,
      breaker: this.resilience.circuitBreaker('rates'),
      bulkhead: this.resilience.bulkhead('PricesService.alone'),
      preset: this.resilience.preset('rates'),
      call: currentCall(),
      calls: snapshot.methods.map(({ calls, pipeline }) => ({ calls, pipeline })),
      retries: this.resilience.events$.pipe(filter((event) => event.type === 'retry')),
      withheld: this.resilience.events$.pipe(filter((event) => event.type === 'retry-withheld')),
    };
  }
}
