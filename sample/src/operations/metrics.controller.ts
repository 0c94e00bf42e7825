import type { IncomingMessage, ServerResponse } from 'node:http';
import { Controller, Get, Req, Res, UseGuards } from '@nestjs/common';
import { PrometheusExporter } from '@opentelemetry/exporter-prometheus';
import { MeterProvider } from '@opentelemetry/sdk-metrics';
import { OperatorGuard } from './operator.guard.js';

// Its own server would listen on every interface, with no guard.
const exporter = new PrometheusExporter({ preventServerStart: true });

export const meterProvider = new MeterProvider({ readers: [exporter] });

@Controller('metrics')
@UseGuards(OperatorGuard)
export class MetricsController {
  @Get()
  scrape(@Req() request: IncomingMessage, @Res() response: ServerResponse): void {
    exporter.getMetricsRequestHandler(request, response);
  }
}
