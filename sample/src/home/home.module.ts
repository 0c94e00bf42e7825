import { Module } from '@nestjs/common';
import { BackendsModule } from '../backends/backends.module.js';
import { HomeController } from './home.controller.js';
import { ShelvesService } from './shelves.service.js';

@Module({ imports: [BackendsModule], controllers: [HomeController], providers: [ShelvesService] })
export class HomeModule {}
