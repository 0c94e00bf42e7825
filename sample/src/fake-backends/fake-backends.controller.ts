import { BadRequestException, Controller, Get, Param, Put } from '@nestjs/common';
import type { BackendName } from '../backends/backend-urls.js';
import { FakeBackendsService } from './fake-backends.service.js';
import type { Charge } from './fake-gateway.js';
import { type Mode, MODES } from './fake-server.js';

function oneOf<T extends string>(what: string, choices: readonly T[], given: string): T {
  const choice = choices.find((it) => it === given.toLowerCase());
  if (!choice) throw new BadRequestException(`The ${what} must be one of: ${choices.join(', ')}`);
  return choice;
}

@Controller('backends')
export class FakeBackendsController {
  constructor(private readonly backends: FakeBackendsService) {}

  @Get()
  list(): { name: string; mode: Mode; requests: number; url: string }[] {
    const servers = Object.entries(this.backends.servers);
    return servers.map(([name, { mode, requests, url }]) => ({ name, mode, requests, url }));
  }

  @Get('gateway/charges')
  charges(): Charge[] {
    return this.backends.gateway.ledger;
  }

  @Put(':name/:mode')
  set(@Param('name') name: string, @Param('mode') mode: string): { name: string; mode: Mode } {
    const { servers } = this.backends;
    const backend = oneOf('backend', Object.keys(servers) as BackendName[], name);
    servers[backend].become(oneOf('mode', MODES, mode));
    return { name: backend, mode: servers[backend].mode };
  }
}
