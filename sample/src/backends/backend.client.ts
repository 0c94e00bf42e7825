import { Inject, Injectable } from '@nestjs/common';
import { currentCall } from 'nestjs-ballast';
import { BACKEND_URLS, type BackendName, type BackendUrls } from './backend-urls.js';

/** The policies read the response's status and Retry-After to decide whether to try again. */
export class BackendError extends Error {
  constructor(
    backend: BackendName,
    readonly response: Pick<Response, 'status' | 'headers'>,
  ) {
    super(`${backend} answered ${response.status}`);
  }
}

@Injectable()
export class BackendClient {
  constructor(@Inject(BACKEND_URLS) private readonly urls: BackendUrls) {}

  get<T>(backend: BackendName, path: string): Promise<T> {
    return this.send(backend, path, {});
  }

  post<T>(backend: BackendName, path: string, body: object, idempotencyKey: string): Promise<T> {
    const headers = { 'content-type': 'application/json', 'idempotency-key': idempotencyKey };
    return this.send(backend, path, { method: 'POST', headers, body: JSON.stringify(body) });
  }

  private async send<T>(backend: BackendName, path: string, init: RequestInit): Promise<T> {
    // With the signal, a timeout ends the request too, and not just our wait for it.
    const { signal } = currentCall();
    const response = await fetch(this.urls[backend] + path, { ...init, signal });
    if (response.ok) return (await response.json()) as T;

    await response.body?.cancel();
    throw new BackendError(backend, { status: response.status, headers: response.headers });
  }
}
