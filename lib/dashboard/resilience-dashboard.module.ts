import { type DynamicModule, Module } from '@nestjs/common';
import * as v from 'valibot';
import { ResilienceConfigError } from '../classify/errors.js';
import { RUNTIME } from '../nest/application/tokens.js';
import type { Runtime } from '../pipeline/runtime.js';
import { parse } from '../support/options.js';
import { dashboardController } from './dashboard.controller.js';
import { dashboardSchema, type ResilienceDashboardOptions } from './dashboard.options.js';
import { Recorder } from './recorder.js';

const WHERE = 'ResilienceDashboardModule.forRoot';

function createRecorder(runtime?: Runtime): Recorder {
  if (runtime) return new Recorder(runtime);
  throw new ResilienceConfigError(WHERE, 'import ResilienceModule.forRoot() in the root module.');
}

/** Serves one live page that shows every policy of this instance. */
@Module({})
export class ResilienceDashboardModule {
  static forRoot(options: ResilienceDashboardOptions): DynamicModule {
    const settings = parse(v.optional(dashboardSchema, {}), options, WHERE);
    return {
      module: ResilienceDashboardModule,
      imports: settings.imports,
      controllers: [dashboardController(settings)],
      providers: [
        {
          provide: Recorder,
          inject: [{ token: RUNTIME, optional: true }],
          useFactory: createRecorder,
        },
      ],
    };
  }
}
