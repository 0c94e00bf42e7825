import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, expect, it } from '@jest/globals';
import fastifyMultipart from '@fastify/multipart';
import { applyDecorators, Controller, Post, UseInterceptors } from '@nestjs/common';
import { FileFieldsInterceptor, FileInterceptor } from '@nestjs/platform-express';
import { Idempotent, type IdempotentOptions } from 'nestjs-ballast';
import { type Platform, serve } from '../support/app.js';
import { afterTest } from '../support/cleanup.js';
import { logged } from '../support/logs.js';

interface Setup {
  interceptor?: any;
  multipart?: object;
  options?: IdempotentOptions;
}

async function uploader(platform: Platform, { interceptor, multipart, options }: Setup) {
  let runs = 0;
  @Controller()
  class Files {
    @Post()
    @applyDecorators(...(interceptor ? [UseInterceptors(interceptor)] : []))
    @Idempotent(options)
    upload() {
      return ++runs;
    }
  }
  const prepare = (app: any) => multipart && app.register(fastifyMultipart, multipart);
  const { get } = await serve(platform, { controllers: [Files] }, {}, prepare);
  // Each request has another boundary.
  const upload = async (bytes: string, title = 'invoice') => {
    const body = new FormData();
    body.set('title', title);
    body.set('file', new Blob([bytes]), 'a.pdf');
    const reply = await get('/', { method: 'POST', body, headers: { 'idempotency-key': 'k' } });
    await reply.text();
    return [reply.status, runs];
  };
  return upload;
}

describe('uploads', () => {
  it.each<[string, Platform, Setup]>([
    ["multer's file", 'express', { interceptor: FileInterceptor('file') }],
    ["multer's fields", 'express', { interceptor: FileFieldsInterceptor([{ name: 'file' }]) }],
    ['attached parts', 'fastify', { multipart: { attachFieldsToBody: true } }],
    ['attached values', 'fastify', { multipart: { attachFieldsToBody: 'keyValues' } }],
  ])('count in the fingerprint as %s', async (_, platform, setup) => {
    const upload = await uploader(platform, setup);
    expect([await upload('a'), await upload('a')]).toEqual([
      [201, 1],
      [201, 1],
    ]);
    expect([await upload('b'), await upload('a', 'other')]).toEqual([
      [422, 1],
      [422, 1],
    ]);
  });

  const onDisk = () => {
    const dest = mkdtempSync(join(tmpdir(), 'uploads-'));
    afterTest(() => rmSync(dest, { recursive: true }));
    return { interceptor: FileInterceptor('file', { dest }) };
  };
  it.each<[string, Platform, () => Setup]>([
    ['on disk', 'express', onDisk],
    ['unparsed', 'express', () => ({})],
    ['streamed', 'fastify', () => ({ multipart: {} })],
  ])('need an explicit fingerprint when %s', async (_, platform, setup) => {
    expect(await (await uploader(platform, setup()))('a')).toEqual([500, 0]);
    expect(logged(/Give @Idempotent a `fingerprint`/)).toHaveLength(1);
    const upload = await uploader(platform, { ...setup(), options: { fingerprint: () => 1 } });
    expect([await upload('a'), await upload('a')]).toEqual([
      [201, 1],
      [201, 1],
    ]);
  });
});
