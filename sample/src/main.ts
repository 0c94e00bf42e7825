import { Logger } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { AppModule } from './app.module.js';
import { config } from './config.js';

const app = await NestFactory.create(AppModule);
app.enableShutdownHooks();
await app.listen(config.port, config.host);

const url = await app.getUrl();
Logger.log(`The shop is open at ${url}${config.backendUrls ? '/home' : ''}`, 'Shop');
Logger.log(`Watch it at ${url}/resilience`, 'Shop');
