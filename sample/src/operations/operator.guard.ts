import { createHash, timingSafeEqual } from 'node:crypto';
import type { IncomingMessage, ServerResponse } from 'node:http';
import {
  type CanActivate,
  type ExecutionContext,
  ForbiddenException,
  Injectable,
  UnauthorizedException,
} from '@nestjs/common';
import { config } from '../config.js';

const PROXY_HEADERS = ['forwarded', 'x-forwarded-for', 'x-real-ip'];

const digest = (text: string): Buffer => createHash('sha256').update(text).digest();

function hasPassword({ headers }: IncomingMessage, password: string): boolean {
  const expected = `Basic ${Buffer.from(`operator:${password}`).toString('base64')}`;
  return timingSafeEqual(digest(headers.authorization ?? ''), digest(expected));
}

/** A proxy connects from this machine too, and so does a page whose name points at it. */
function isLocal({ socket, headers }: IncomingMessage): boolean {
  return (
    /^(::1$|(::ffff:)?127\.)/.test(socket.remoteAddress ?? '') &&
    /^(localhost|127\.0\.0\.1|\[::1\])(:\d+)?$/i.test(headers.host ?? '') &&
    !PROXY_HEADERS.some((name) => name in headers)
  );
}

/** Guards the dashboard, the metrics and the switches. Put your own sign-in here. */
@Injectable()
export class OperatorGuard implements CanActivate {
  canActivate(context: ExecutionContext): boolean {
    const http = context.switchToHttp();
    const request = http.getRequest<IncomingMessage>();
    if (!config.operatorPassword) {
      if (!config.production && isLocal(request)) return true;
      throw new ForbiddenException('This page is closed until OPERATOR_PASSWORD is set');
    }
    if (hasPassword(request, config.operatorPassword)) return true;
    http.getResponse<ServerResponse>().setHeader('WWW-Authenticate', 'Basic realm="shop"');
    throw new UnauthorizedException('Sign in as "operator"');
  }
}
