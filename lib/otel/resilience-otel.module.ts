import { type DynamicModule, Inject, Module, Optional } from '@nestjs/common';
import { type MeterProvider, metrics } from '@opentelemetry/api';
import * as v from 'valibot';
import { RUNTIME } from '../application/tokens.js';
import { options, parse, parsed } from '../core/options.js';
import { isObject } from '../core/types.js';
import type { Runtime } from '../pipeline/runtime.js';
import { addSpanEvent } from './event-attributes.js';
import { recordMetrics } from './metrics.js';

export interface ResilienceOtelOptions {
  /** Where the metrics go. Default: the global provider, as it is when the application starts. */
  meterProvider?: MeterProvider;
}

const OPTIONS = Symbol('otel options');
const schema = options({
  meterProvider: v.optional(
    parsed('a MeterProvider', (input) =>
      isObject(input) && typeof input.getMeter === 'function' ? input : undefined,
    ),
  ),
});

/** A runtime reports once, however many modules import this one. */
const reporters = new WeakMap<
  Runtime,
  { provider: MeterProvider; chosen?: MeterProvider; stop: () => void }
>();

/** Reports to OpenTelemetry: metrics, and an event on the active span for what a policy does. */
@Module({})
export class ResilienceOtelModule {
  /** @internal */
  constructor(
    @Inject(RUNTIME) private readonly runtime: Runtime,
    @Optional() @Inject(OPTIONS) private readonly given?: ResilienceOtelOptions,
  ) {
    runtime.host.events.add(addSpanEvent);
    this.report();
  }

  static forRoot(otelOptions: ResilienceOtelOptions = {}): DynamicModule {
    parse(schema, otelOptions, 'ResilienceOtelModule');
    return {
      module: ResilienceOtelModule,
      providers: [{ provide: OPTIONS, useValue: otelOptions }],
    };
  }

  /** @internal A provider may have started the SDK meanwhile, and an earlier meter stays inert. */
  onApplicationBootstrap(): void {
    this.report();
  }

  /** @internal */
  onApplicationShutdown(): void {
    reporters.get(this.runtime)?.stop();
  }

  private report(): void {
    const current = reporters.get(this.runtime);
    const chosen = this.given?.meterProvider ?? current?.chosen;
    const provider = chosen ?? metrics.getMeterProvider();
    if (current?.provider === provider) return;
    current?.stop();
    const stop = recordMetrics(provider.getMeter('nestjs-ballast'), this.runtime);
    reporters.set(this.runtime, { provider, chosen, stop });
  }
}
