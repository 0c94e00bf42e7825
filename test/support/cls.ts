import { jest } from '@jest/globals';

/** nestjs-cls is CommonJS, and before Node 24.9 Jest cannot require() Nest. Call this before importing it. */
export async function letClsRequireNest() {
  const inCore = ['errors/exceptions/unknown-dependencies.exception', 'injector/injector'];
  for (const name of [
    '@nestjs/common',
    '@nestjs/core',
    ...inCore.map((it) => `@nestjs/core/${it}`),
  ]) {
    const loaded = await import(name);
    jest.doMock(name, () => loaded);
  }
}
