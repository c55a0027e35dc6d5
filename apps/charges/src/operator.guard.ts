import type { IncomingMessage, ServerResponse } from 'node:http';
import { type CanActivate, type ExecutionContext, Injectable, UnauthorizedException } from '@nestjs/common';

const CREDENTIALS = `Basic ${Buffer.from('operator:demo').toString('base64')}`;

/** Guards the console with a fixed password, which suits a demo on loopback. A real app uses its own admin guard. */
@Injectable()
export class OperatorGuard implements CanActivate {
  canActivate(context: ExecutionContext): boolean {
    const http = context.switchToHttp();
    if (http.getRequest<IncomingMessage>().headers.authorization === CREDENTIALS) return true;
    http.getResponse<ServerResponse>().setHeader('WWW-Authenticate', 'Basic realm="console"');
    throw new UnauthorizedException('Sign in as "operator", with the password "demo".');
  }
}
