import { describe, expect, it } from '@jest/globals';
import {
  type CanActivate,
  type ExecutionContext,
  Inject,
  Injectable,
  type INestApplication,
  Module,
  SetMetadata,
  ValidationPipe,
  VersioningType,
} from '@nestjs/common';
import { NestFactory, Reflector } from '@nestjs/core';
import { ResilienceDashboardModule } from 'nestjs-ballast/dashboard';
import { map } from 'rxjs';
import { platforms, serve } from '../support/app.js';
import { anyone, serveDashboard } from './fixtures.js';

const asPage = { 'x-requested-with': 'test' };

describe.each(platforms)('dashboard routes on %s', (platform) => {
  it('are absent unless the module is imported', async () => {
    const { get } = await serve(platform, {});
    expect((await get('/resilience')).status).toBe(404);
  });

  it('serve one page that refers to nothing else, under a strict policy', async () => {
    const { get } = await serveDashboard(platform);
    const response = await get('/resilience');
    expect(response.headers.get('content-type')).toBe('text/html; charset=utf-8');
    expect(response.headers.get('cache-control')).toBe('no-store');
    const policy = response.headers.get('content-security-policy');
    expect(policy).toMatch(/^default-src 'none'; script-src 'sha256-[^' ]+'; style-src 'sha256-/);
    expect(policy).toContain(`frame-ancestors 'none'`);
    expect(policy).not.toContain('unsafe');
    const page = await response.text();
    expect(page.match(/\b(src|href)="[^"]*"/g)).toEqual(['href="data:,"']);
    expect(page).not.toContain('payments');
  });

  it('put every route behind the guard, which may inject providers', async () => {
    @Module({ providers: [{ provide: 'KEY', useValue: 'sesame' }], exports: ['KEY'] })
    class KeyModule {}
    @Injectable()
    class KeyGuard implements CanActivate {
      constructor(@Inject('KEY') private readonly key: string) {}
      canActivate(context: ExecutionContext) {
        return context.switchToHttp().getRequest().headers['x-key'] === this.key;
      }
    }
    const { get, act, resilience } = await serveDashboard(platform, {
      guard: [anyone, KeyGuard],
      imports: [KeyModule],
      actions: true,
    });
    const statuses = async (headers: Record<string, string>) => [
      (await get('/resilience', { headers })).status,
      (await get('/resilience/state', { headers })).status,
      (await act('reset?breaker=payments', { ...asPage, ...headers })).status,
      (await act('trip?breaker=payments', { ...asPage, ...headers })).status,
    ];
    expect(await statuses({})).toEqual([403, 403, 403, 403]);
    expect(resilience.circuitBreaker('payments').state).toBe('closed');
    expect(await statuses({ 'x-key': 'sesame' })).toEqual([200, 200, 200, 200]);
  });

  it.each([undefined, false, 'false'])('are read-only with actions: %p', async (actions) => {
    const { act, state, resilience } = await serveDashboard(platform, { actions });
    const response = await act('trip?breaker=payments');
    expect(response.status).toBe(403);
    expect(await response.text()).toContain('read-only');
    expect(resilience.circuitBreaker('payments').state).toBe('closed');
    expect((await state()).actions).toBe(false);
  });

  it('trip and reset a breaker, or one partition of it', async () => {
    const { act, backends, resilience } = await serveDashboard(platform, { actions: true });
    expect(await (await act('trip?breaker=payments')).json()).toEqual({ state: 'open' });
    await expect(backends.refund()).rejects.toMatchObject({ code: 'CIRCUIT_OPEN' });
    expect(await (await act('reset?breaker=payments')).json()).toEqual({ state: 'closed' });
    await expect(backends.refund()).resolves.toBe('done');

    const tenants = ['a&b=c?/ é+%', '', 'other'];
    for (const tenant of tenants) await backends.sync(tenant);
    for (const partition of tenants.slice(0, 2)) {
      await act(`trip?${new URLSearchParams({ breaker: 'tenants', partition })}`);
    }
    const states = tenants.map((tenant) => resilience.circuitBreaker('tenants', tenant).state);
    expect(states).toEqual(['open', 'open', 'closed']);
  });

  it('answer 404 for a breaker that does not exist, and create none', async () => {
    const { act, resilience } = await serveDashboard(platform, { actions: true });
    for (const query of [
      '',
      'breaker=nope',
      'breaker=tenants',
      'breaker=tenants&partition=new',
      'breaker=payments&partition=x',
      'breaker=%E0%A4',
    ]) {
      expect([query, (await act(`trip?${query}`)).status]).toEqual([query, 404]);
    }
    expect(resilience.snapshot().circuitBreakers).toMatchObject([{ state: 'closed' }]);
  });

  it('refuse other sites, even when the application allows every origin', async () => {
    const { act, get, url, resilience } = await serveDashboard(
      platform,
      { actions: true },
      { prepare: (app) => app.enableCors({ origin: true, credentials: true }) },
    );
    const foreign: Record<string, string>[] = [
      { 'sec-fetch-site': 'cross-site' },
      { 'sec-fetch-site': 'same-site', origin: url },
      { origin: 'https://other.example' },
      { origin: 'https://other.example', 'x-forwarded-host': 'other.example' },
      { origin: 'http://127.0.0.1:1' },
      { origin: 'null' },
    ];
    for (const headers of foreign) {
      const action = await act('trip?breaker=payments', { ...asPage, ...headers });
      const read = await get('/resilience/state', { headers });
      expect([headers, action.status, read.status]).toEqual([headers, 403, 403]);
    }
    expect((await act('trip?breaker=payments', {})).status).toBe(403);
    expect((await get('/resilience/trip?breaker=payments')).status).toBe(404);
    expect(resilience.circuitBreaker('payments').state).toBe('closed');

    const behindProxy = { 'sec-fetch-site': 'same-origin', origin: 'https://public.example' };
    for (const headers of [{ origin: url }, behindProxy]) {
      expect((await act('trip?breaker=payments', { ...asPage, ...headers })).status).toBe(200);
    }
  });

  it('work under a prefix, versioning, and global pipes, envelopes and guards', async () => {
    const prepare = (app: INestApplication) => {
      app.setGlobalPrefix('api');
      app.enableVersioning({ type: VersioningType.URI, defaultVersion: '1' });
      app.useGlobalPipes(new ValidationPipe({ whitelist: true, forbidNonWhitelisted: true }));
      app.useGlobalInterceptors({
        intercept: (_context, next) => next.handle().pipe(map((data) => ({ data }))),
      });
      app.useGlobalGuards({
        canActivate: (context) =>
          [context.getClass(), context.getHandler()].every((target) =>
            app.get(Reflector).get('public', target),
          ),
      });
    };
    const { get } = await serveDashboard(
      platform,
      { path: '/admin/ops/', decorators: [SetMetadata('public', true)] },
      { prepare },
    );
    expect(await (await get('/api/admin/ops')).text()).toMatch(/^<!doctype html>/);
    expect(await (await get('/api/admin/ops/state')).json()).toHaveProperty('dependencies');
  });
});

describe('dashboard options', () => {
  it.each([
    [undefined, /option "guard" is required/],
    [{}, /option "guard" is required/],
    [{ guard: undefined }, /option "guard" must be a guard class/],
    [{ guard: [] }, /option "guard" must be/],
    [{ guard: () => true }, /canActivate/],
    [{ guard: anyone, action: true }, /option "action" is unknown/],
    [{ guard: anyone, actions: 'maybe' }, /option "actions" must be true or false/],
    [{ guard: anyone, path: 'ops/:id' }, /option "path" must be a fixed path/],
    [{ guard: anyone, decorators: ['Public'] }, /option "decorators" must be/],
  ])('refuses %p', (options, message) => {
    expect(() => ResilienceDashboardModule.forRoot(options as any)).toThrow(message);
  });

  it('says so when ResilienceModule is missing', async () => {
    const module = ResilienceDashboardModule.forRoot({ guard: anyone });
    await expect(
      NestFactory.createApplicationContext(module, { logger: false, abortOnError: false }),
    ).rejects.toThrow('import ResilienceModule.forRoot()');
  });
});
