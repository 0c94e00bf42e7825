import { Controller, type DynamicModule, Injectable, Module } from '@nestjs/common';
import { Query, Resolver } from '@nestjs/graphql';
import { MessagePattern } from '@nestjs/microservices';
import { TerminusModule } from '@nestjs/terminus';
import { ResilienceModule } from 'nestjs-ballast';
import { ResilienceDashboardModule } from 'nestjs-ballast/dashboard';
import { Probe, ResilienceHealthModule } from 'nestjs-ballast/health';
import { InjectFetch, ResilientHttpModule } from 'nestjs-ballast/http';
import { ResilienceOtelModule } from 'nestjs-ballast/otel';
import { PricesService } from './prices.service.js';
import { ShopController } from './shop.controller.js';

@Injectable()
export class StockService {
  isReachable = true;

  constructor(@InjectFetch('stock') readonly fetch: typeof globalThis.fetch) {}

  @Probe('stock', { critical: true, cacheFor: 0, timeout: '10s' })
  async probe(): Promise<void> {
    if (!this.isReachable) throw new Error('unreachable');
  }
}

@Controller()
class RatesController {
  constructor(private readonly prices: PricesService) {}

  @MessagePattern('rate')
  rate() {
    return this.prices.rate();
  }
}

@Resolver()
class RatesResolver {
  constructor(private readonly prices: PricesService) {}

  @Query(() => Number)
  rate() {
    return this.prices.rate();
  }
}

@Module({
  imports: [
    ResilienceModule.forRootAsync({
      useFactory: async () => ({ presets: { rates: { timeout: '10s', circuitBreaker: true } } }),
    }),
    ResilienceHealthModule.forRoot(),
    ResilienceOtelModule,
    ResilienceDashboardModule.forRoot({ guard: { canActivate: () => true } }),
    TerminusModule,
  ],
  controllers: [ShopController, RatesController],
  providers: [PricesService, StockService, RatesResolver],
})
export class AppModule {
  static calling(stockUrl: string): DynamicModule {
    const retry = { backoff: { delay: 1 } };
    return {
      module: AppModule,
      imports: [ResilientHttpModule.register({ name: 'stock', baseUrl: stockUrl, retry })],
    };
  }
}
