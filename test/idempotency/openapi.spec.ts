import { describe, expect, it } from '@jest/globals';
import { Body, Controller, Headers, HttpCode, Param, Post, Put, type Type } from '@nestjs/common';
import {
  ApiConflictResponse,
  ApiHeader,
  ApiOkResponse,
  DocumentBuilder,
  SwaggerModule,
} from '@nestjs/swagger';
import { Idempotent } from 'nestjs-ballast';
import { serve } from '../support/app.js';

async function pathsOf(controller: Type, beforeDocument?: () => void): Promise<any> {
  let paths: unknown;
  await serve('express', { controllers: [controller] }, {}, (app) => {
    beforeDocument?.();
    ({ paths } = SwaggerModule.createDocument(app, new DocumentBuilder().build()));
  });
  return paths;
}

const ERRORS = ['400', '409', '422', '500', '503'];

describe('the OpenAPI document', () => {
  function orders(decorator: MethodDecorator) {
    @Controller()
    class Orders {
      @decorator @Post('a') create(@Body() _body: object) {}
      @Put('b/:id') @HttpCode(204) @decorator replace(@Param('id') _id: string) {}
      @ApiOkResponse({ description: 'Done' }) @decorator @Post('c') confirm() {}
    }
    return Orders;
  }

  it('gains the header and its errors, and is otherwise unchanged', async () => {
    const controller = orders(Idempotent({ required: true }));
    await pathsOf(controller);
    const paths = await pathsOf(controller);
    for (const operation of [paths['/a'].post, paths['/b/{id}'].put, paths['/c'].post]) {
      expect(operation.parameters.pop()).toMatchObject({
        name: 'Idempotency-Key',
        in: 'header',
        required: true,
        schema: { type: 'string', maxLength: 255 },
      });
      expect(operation.responses[409].description).toMatch(/KEY_IN_USE.*OUTCOME_UNKNOWN/);
      for (const status of ERRORS) {
        expect(operation.responses).toHaveProperty(status);
        Reflect.deleteProperty(operation.responses, status);
      }
    }
    expect(paths).toEqual(await pathsOf(orders(() => undefined)));
  });

  it('keeps what the user wrote, and lists the header once or not at all', async () => {
    @Controller()
    @ApiConflictResponse({ description: 'Ours' })
    class Orders {
      @Post('a') @ApiHeader({ name: 'idempotency-key', description: 'Ours' }) @Idempotent() a() {}
      @Post('b') @Idempotent() b(@Headers('idempotency-key') _key: string) {}
      @Post('c') @Idempotent({ key: () => 1 }) c() {}
    }
    const paths = await pathsOf(Orders);
    expect(paths['/a'].post).toMatchObject({
      parameters: [{ description: 'Ours' }],
      responses: { 409: { description: 'Ours' } },
    });
    expect(paths['/b'].post.parameters).toMatchObject([
      { name: 'idempotency-key', required: false },
    ]);
    expect(paths['/c'].post.parameters).toEqual([]);
  });

  it("keeps the response type from the plugin's metadata, which is loaded late", async () => {
    @Controller()
    class Orders {
      @Post('a') @Idempotent() create() {}
    }
    const paths = await pathsOf(Orders, () =>
      Object.assign(Orders, { _OPENAPI_METADATA_FACTORY: () => ({ create: { type: String } }) }),
    );
    const { responses } = paths['/a'].post;
    expect(responses[201].content).toEqual({ 'application/json': { schema: { type: 'string' } } });
    expect(Object.keys(responses)).toEqual(['201', ...ERRORS]);
  });
});
