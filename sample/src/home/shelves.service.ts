import { Injectable } from '@nestjs/common';
import { Fallback, Resilience } from 'nestjs-ballast';
import { BackendClient } from '../backends/backend.client.js';

export interface Book {
  title: string;
  /** In cents. */
  price: number;
}

/** Each row of the home page fails in the way that suits it. */
@Injectable()
export class ShelvesService {
  constructor(private readonly backends: BackendClient) {}

  @Fallback({ stale: '1h', key: () => 'all' }, { label: 'stale-catalog' })
  @Resilience('catalog')
  catalog(): Promise<Book[]> {
    return this.backends.get('catalog', '/books');
  }

  @Fallback('popular', { label: 'popular-titles' })
  @Resilience('recommendations')
  recommended(): Promise<string[]> {
    return this.backends.get('recommendations', '/titles');
  }

  @Fallback({ value: undefined }, { label: 'no-recently-viewed' })
  @Resilience('recently-viewed')
  recentlyViewed(): Promise<string[] | undefined> {
    return this.backends.get('recently-viewed', '/titles');
  }

  popular(): string[] {
    return ['Dracula', 'Emma'];
  }
}
