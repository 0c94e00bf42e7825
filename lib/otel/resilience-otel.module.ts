import { type DynamicModule, Inject, Module, Optional } from '@nestjs/common';
import { type MeterProvider, metrics } from '@opentelemetry/api';
import * as v from 'valibot';
import { RUNTIME } from '../nest/application/tokens.js';
import type { Runtime } from '../pipeline/runtime.js';
import { options, parse, parsed } from '../support/options.js';
import { isObject } from '../util/objects.js';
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
  { provider: MeterProvider; chosen?: MeterProvider; kinds: number; stop: () => void }
>();

/** Reports to OpenTelemetry: metrics, and an event on the active span for what a policy does. */
@Module({})
export class ResilienceOtelModule {
  /** @internal */
  constructor(
    @Inject(RUNTIME) private readonly runtime: Runtime,
    @Optional() @Inject(OPTIONS) private readonly given?: ResilienceOtelOptions,
  ) {
    runtime.services.events.add(addSpanEvent);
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
    // A provider that a factory makes may have brought a kind of policy with it.
    const kinds = this.runtime.inspect().length;
    if (current?.provider === provider && current.kinds === kinds) return;
    current?.stop();
    const stop = recordMetrics(provider.getMeter('nestjs-ballast'), this.runtime);
    reporters.set(this.runtime, { provider, chosen, kinds, stop });
  }
}
