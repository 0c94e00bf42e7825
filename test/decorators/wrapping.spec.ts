import { describe, expect, it } from '@jest/globals';
import {
  applyDecorators,
  Controller,
  Get,
  Inject,
  Injectable,
  Module,
  Param,
  Patch,
  Post,
  Put,
  Scope,
  SetMetadata,
  UseGuards,
} from '@nestjs/common';
import { NestFactory, REQUEST } from '@nestjs/core';
import { ApiOperation, DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { Test } from '@nestjs/testing';
import {
  CircuitBreaker,
  currentCall,
  Fallback,
  Resilience,
  ResilienceModule,
  Retry,
  Timeout,
} from 'nestjs-ballast';
import { boot, bootService, platforms, serve } from '../support/app.js';
import { delay, failure } from '../support/async.js';
import { logged } from '../support/logs.js';

const noWait = { backoff: { delay: 0 } };

function succeedSecondTime() {
  if (currentCall().attempt < 2) throw new Error('down');
  return 'second';
}

class Deny {
  canActivate() {
    return false;
  }
}

describe('a decorated method', () => {
  it.each(platforms)('keeps its route and guard, above ours or below, on %s', async (platform) => {
    let runs = 0;
    @Controller()
    class Routes {
      @Retry()
      @Get('above')
      @UseGuards(Deny)
      above() {
        runs++;
      }

      @Get('below')
      @UseGuards(Deny)
      @Retry()
      below() {
        runs++;
      }
    }
    const { get } = await serve(platform, { controllers: [Routes] });
    expect([(await get('/above')).status, (await get('/below')).status, runs]).toEqual([
      403, 403, 0,
    ]);
  });

  it('leaves the OpenAPI document unchanged', async () => {
    const documentWith = async (decorator: any) => {
      @Controller()
      @decorator
      class Items {
        @decorator
        @Get(':id')
        @ApiOperation({ summary: 'One item' })
        find(@Param('id') _id: string) {}
      }
      const { app } = await serve('express', { controllers: [Items] });
      return SwaggerModule.createDocument(app, new DocumentBuilder().build());
    };
    const plain = await documentWith(() => undefined);
    expect(plain.paths['/{id}'].get).toMatchObject({
      summary: 'One item',
      parameters: [{ name: 'id' }],
    });
    expect(await documentWith(Timeout('1s'))).toEqual(plain);
  });

  it('keeps its name, length and metadata inside applyDecorators', async () => {
    class Service {
      @applyDecorators(SetMetadata('before', 1), Retry(noWait), SetMetadata('after', 2))
      async run(_a?: unknown, _b?: unknown) {
        return succeedSecondTime();
      }
    }
    const { run } = Service.prototype;
    expect([
      run.name,
      run.length,
      Reflect.getMetadata('before', run),
      Reflect.getMetadata('after', run),
    ]).toEqual(['run', 2, 1, 2]);
    expect(await new Service().run()).toBe('second');
  });

  it('tries fallbacks in the order written, stacked or bundled', async () => {
    const tried: number[] = [];
    const noting = (id: number) => Fallback((error) => (tried.push(id), Promise.reject(error)));
    const last = noting(5);
    class Service {
      @noting(1)
      @applyDecorators(noting(2), noting(3))
      @noting(4)
      @last
      async run() {
        throw new Error('down');
      }
    }
    await failure(new Service().run());
    expect(tried).toEqual([1, 2, 3, 4, 5]);
  });

  it('runs a foreign wrapper below our topmost decorator inside each attempt', async () => {
    const trace: string[] = [];
    const Foreign = (name: string) => (_target, _key, descriptor) => {
      const inner = descriptor.value;
      descriptor.value = function (...args) {
        trace.push(name);
        return inner.apply(this, args);
      };
    };
    class Service {
      @Foreign('outside')
      @Timeout('1s')
      @Foreign('transaction')
      @Retry(noWait)
      async run() {
        return succeedSecondTime();
      }
    }
    expect(await new Service().run()).toBe('second');
    expect(trace).toEqual(['outside', 'transaction', 'transaction']);
  });

  it('is protected when static, frozen, private or reached through super', async () => {
    class Base {
      #secret = 'own';

      @Retry(noWait)
      static async create() {
        return succeedSecondTime();
      }

      @Retry(noWait)
      async run() {
        return `${this.#secret} ${succeedSecondTime()}`;
      }
    }
    class Derived extends Base {
      @Timeout('1s')
      override async run() {
        return `${await super.run()}!`;
      }
    }
    expect(await Base.create()).toBe('second');
    expect(await Object.freeze(new Derived()).run()).toBe('own second!');
  });
});

describe('state', () => {
  @Injectable()
  class Client {
    @CircuitBreaker({ minimumCalls: 2 })
    async call() {
      throw new Error('down');
    }
  }
  const thirdCode = async (next: () => Client | Promise<Client>) => {
    for (let call = 0; call < 2; call++) await failure((await next()).call());
    return (await failure((await next()).call())).code;
  };

  it('belongs to the instance when there is no application', async () => {
    const client = new Client();
    expect([await thirdCode(() => client), await thirdCode(() => new Client())]).toEqual([
      'CIRCUIT_OPEN',
      undefined,
    ]);
  });

  it('is not shared between two applications', async () => {
    const [first, second] = [await bootService(Client), await bootService(Client)];
    await thirdCode(() => first.service);
    expect(
      [first, second].map(({ resilience }) => resilience.circuitBreaker('Client.call').state),
    ).toEqual(['open', 'closed']);
  });

  it.each<[string, any]>([
    ['a transient class', { useClass: Client, scope: Scope.TRANSIENT }],
    ['a value', { useValue: new Client() }],
    ['a factory', { useFactory: () => new Client() }],
    [
      'an async request-scoped factory',
      { useFactory: async () => new Client(), scope: Scope.REQUEST },
    ],
  ])("is the application's for %s", async (_, provider) => {
    const { app, resilience } = await boot({ providers: [{ provide: 'client', ...provider }] });
    expect(await thirdCode(() => app.resolve('client'))).toBe('CIRCUIT_OPEN');
    expect(resilience.circuitBreaker('Client.call').state).toBe('open');
  });

  it('is shared by request-scoped instances, which keep their own `this`', async () => {
    @Injectable({ scope: Scope.REQUEST })
    class Echo {
      constructor(@Inject(REQUEST) readonly request: any) {}

      @Fallback(function (this: Echo) {
        return this.request.headers['x-who'];
      })
      @CircuitBreaker({ minimumCalls: 2 })
      async who() {
        throw new Error('down');
      }
    }
    @Controller()
    class Routes {
      constructor(readonly echo: Echo) {}

      @Get()
      get() {
        return this.echo.who();
      }
    }
    const { get, resilience } = await serve('express', {
      controllers: [Routes],
      providers: [Echo],
    });
    for (const who of ['A', 'B']) {
      expect(await (await get('/', { headers: { 'x-who': who } })).text()).toBe(who);
    }
    expect(resilience.circuitBreaker('Echo.who').state).toBe('open');
  });

  it('is separate for subclasses, and for two classes of one name', async () => {
    class Stripe extends Client {}
    const twin = class Stripe extends Client {};
    const { app, resilience } = await boot({ providers: [Client, Stripe, twin] });
    await thirdCode(() => app.get(Stripe));
    expect(resilience.snapshot().circuitBreakers).toMatchObject([
      { policy: 'Client.call', state: 'closed' },
      { policy: 'Stripe.call', state: 'open' },
      { policy: 'Stripe.call#2', state: 'closed' },
    ]);
  });
});

describe('calls during start-up', () => {
  const options = { presets: { api: { retry: noWait } } };
  @Injectable()
  class Client {
    @Resilience('api')
    async load() {
      return succeedSecondTime();
    }
  }

  it('are protected in onModuleInit, and through a method bound there', async () => {
    @Injectable()
    class Starter {
      early;
      bound;
      constructor(readonly client: Client) {}

      async onModuleInit() {
        this.early = await this.client.load();
        this.bound = this.client.load.bind(this.client);
      }
    }
    const starter = (await boot({ providers: [Starter, Client] }, options)).app.get(Starter);
    expect([starter.early, await starter.bound()]).toEqual(['second', 'second']);
  });

  it('may supply the options of forRootAsync, or wait for them', async () => {
    @Injectable()
    class Secrets {
      @Retry(noWait)
      async read() {
        await delay(5);
        return succeedSecondTime() && options;
      }
    }
    @Module({ providers: [Secrets], exports: [Secrets] })
    class SecretsModule {}
    const module = await Test.createTestingModule({
      imports: [
        ResilienceModule.forRootAsync({
          imports: [SecretsModule],
          inject: [Secrets],
          useFactory: (secrets: Secrets) => secrets.read(),
        }),
      ],
      providers: [
        Client,
        { provide: 'loaded', inject: [Client], useFactory: (client) => client.load() },
      ],
    }).compile();
    expect(module.get('loaded')).toBe('second');
    await module.close();
  });

  it('name the missing module when a preset is used without it', async () => {
    @Module({ providers: [Client] })
    class Bare {}
    const app = await NestFactory.createApplicationContext(Bare, { logger: false });
    await expect(app.get(Client).load()).rejects.toThrow(
      /no preset "api".*ResilienceModule\.forRoot/,
    );
    await app.close();
  });
});

describe('a decorator on a class', () => {
  it("applies to each route, inherited and added ones too, and yields to a route's own", async () => {
    class Base {
      @Get('inherited')
      inherited() {
        return currentCall().remainingMs <= 60_000;
      }
    }
    @Timeout('1m')
    @Controller()
    class Routes extends Base {
      @Get('own')
      @Timeout('1h')
      own() {
        return currentCall().remainingMs <= 60_000;
      }

      helper() {
        return 'still synchronous';
      }
    }
    class Extended extends Routes {
      @Get('added')
      added() {
        return currentCall().remainingMs <= 60_000;
      }
    }
    const { app, get } = await serve('express', { controllers: [Extended] });
    const bodies = ['inherited', 'own', 'added'].map(async (path) =>
      (await get(`/${path}`)).text(),
    );
    expect(await Promise.all(bodies)).toEqual(['true', 'false', 'true']);
    expect(app.get(Extended).helper()).toBe('still synchronous');
    expect(new Base().inherited()).toBe(false);
  });

  it('is an error on a provider', () => {
    expect(() => {
      @Retry()
      @Injectable()
      class Service {}
      return Service;
    }).toThrow(/@Retry on Service.*Put it on the methods/);
  });
});

describe('@Retry on a write', () => {
  it.each([Post, Patch])('fails the boot unless it is said to be idempotent', async (Verb) => {
    const routes = (idempotent?: boolean) => {
      @Controller()
      class Orders {
        @Retry({ idempotent })
        @Verb()
        create() {}
      }
      return { controllers: [Orders] };
    };
    await expect(boot(routes())).rejects.toThrow(/@Retry on Orders\.create.*idempotent: true/);
    await boot(routes(true));
  });

  it('is left out when it comes from the class, and the boot says so', async () => {
    @Controller()
    @Retry(noWait)
    class Orders {
      @Post()
      create() {
        return succeedSecondTime();
      }

      @Put()
      replace() {
        return succeedSecondTime();
      }
    }
    const { get, post } = await serve('express', { controllers: [Orders] });
    expect([(await post('/')).status, (await get('/', { method: 'PUT' })).status]).toEqual([
      500, 200,
    ]);
    expect(logged(/Orders\.create is left without the retry/)).toHaveLength(1);
  });
});
