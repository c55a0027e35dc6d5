import { createHash } from 'node:crypto';
import {
  type CanActivate,
  createParamDecorator,
  type ExecutionContext,
  Injectable,
  UnauthorizedException,
} from '@nestjs/common';

interface CustomerRequest {
  headers: { authorization?: string };
  user: { id: string };
}

/** Takes any `Bearer sk_test_…` as a customer. Idempotency keys belong to the `request.user` that it sets. */
@Injectable()
export class CustomerGuard implements CanActivate {
  canActivate(context: ExecutionContext): boolean {
    const request = context.switchToHttp().getRequest<CustomerRequest>();
    const secret = /^[Bb]earer +(sk_test_.+)$/.exec(request.headers.authorization ?? '')?.[1];
    if (!secret) throw new UnauthorizedException('Send "Authorization: Bearer sk_test_<anything>".');
    request.user = { id: `cus_${createHash('sha256').update(secret).digest('hex').slice(0, 24)}` };
    return true;
  }
}

export const CustomerId: () => ParameterDecorator = createParamDecorator(
  (_data: unknown, context: ExecutionContext): string => context.switchToHttp().getRequest<CustomerRequest>().user.id,
);
