import { Module, StandardSchemaValidationPipe } from '@nestjs/common';
import { APP_PIPE } from '@nestjs/core';
import { TerminusModule } from '@nestjs/terminus';
import { ResilienceModule } from 'nestjs-ballast';
import { ResilienceHealthModule } from 'nestjs-ballast/health';
import { CheckoutModule } from './checkout/checkout.module.js';
import { HealthController } from './health.controller.js';
import { HomeModule } from './home/home.module.js';
import { resilience } from './resilience.config.js';

@Module({
  imports: [
    ResilienceModule.forRoot(resilience),
    ResilienceHealthModule,
    TerminusModule,
    HomeModule,
    CheckoutModule,
  ],
  controllers: [HealthController],
  providers: [{ provide: APP_PIPE, useValue: new StandardSchemaValidationPipe() }],
})
export class AppModule {}
