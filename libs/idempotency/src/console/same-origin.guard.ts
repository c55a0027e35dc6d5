import type { IncomingHttpHeaders } from 'node:http';
import { type CanActivate, type ExecutionContext, ForbiddenException } from '@nestjs/common';

function isSameOrigin({ 'sec-fetch-site': site, origin, host, ':authority': authority }: IncomingHttpHeaders): boolean {
  if (site !== undefined) return site === 'same-origin' || site === 'none';
  // Over plain HTTP a browser sends only Origin. A request with neither header comes from no other site's page.
  return origin === undefined || (URL.canParse(origin) && new URL(origin).host === (host ?? authority));
}

/**
 * A browser adds cookies and Basic credentials to requests that other sites make. This refuses those requests, and
 * reads as well as posts, since the app's CORS settings may let other sites see responses.
 */
export class SameOriginGuard implements CanActivate {
  canActivate(context: ExecutionContext): boolean {
    if (isSameOrigin(context.switchToHttp().getRequest<{ headers: IncomingHttpHeaders }>().headers)) return true;
    throw new ForbiddenException('The console takes requests only from its own page.');
  }
}
