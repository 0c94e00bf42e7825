import { Controller, Get } from '@nestjs/common';
import { Degrade } from 'nestjs-ballast';
import { type Book, ShelvesService } from './shelves.service.js';

interface HomePage {
  catalog: Book[];
  recommended?: string[];
  recentlyViewed?: string[];
  notice?: string;
}

const emptyShop = (): HomePage => ({ catalog: [], notice: 'The shelves will be back shortly.' });

@Controller('home')
export class HomeController {
  constructor(private readonly shelves: ShelvesService) {}

  /** Degrades when the catalog is out and there is no copy of it to serve. */
  @Get()
  @Degrade(emptyShop, { label: 'empty-shop' })
  async home(): Promise<HomePage> {
    const [catalog, recommended, recentlyViewed] = await Promise.all([
      this.shelves.catalog(),
      this.shelves.recommended(),
      this.shelves.recentlyViewed(),
    ]);
    return { catalog, recommended, recentlyViewed };
  }
}
