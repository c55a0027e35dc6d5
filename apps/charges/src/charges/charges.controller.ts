import { Body, Controller, type ExecutionContext, Get, NotFoundException, Post, UseGuards } from '@nestjs/common';
import { ApiBearerAuth, ApiCreatedResponse, ApiOkResponse } from '@nestjs/swagger';
import { Idempotent } from 'nestjs-idempotent';
import { Charge, CreateChargeDto, CreateRefundDto, Refund } from './charges.dto.js';
import { CheckoutService } from './checkout.service.js';
import { CustomerGuard, CustomerId } from './customer.guard.js';
import { Ledger } from './ledger.js';
import { SimulatedProcessor } from './simulated-processor.js';

/** What the console shows of an unfinished order. It runs before the body is validated. */
function describeOrder(context: ExecutionContext): Partial<CreateChargeDto> {
  const { body } = context.switchToHttp().getRequest<{ body?: CreateChargeDto }>();
  return { amount: body?.amount, currency: body?.currency, item: body?.item };
}

@Controller()
@UseGuards(CustomerGuard)
@ApiBearerAuth()
export class ChargesController {
  constructor(
    private readonly checkout: CheckoutService,
    private readonly processor: SimulatedProcessor,
    private readonly ledger: Ledger,
  ) {}

  @Post('charges')
  @Idempotent({ resumable: true, describe: describeOrder })
  @ApiCreatedResponse({ type: Charge })
  create(@CustomerId() customer: string, @Body() dto: CreateChargeDto): Promise<Charge> {
    return this.checkout.pay(customer, dto);
  }

  /** It needs no steps: if it fails half-way, both of its effects are safe to repeat. */
  @Post('refunds')
  @Idempotent()
  @ApiCreatedResponse({ type: Refund })
  async refund(@CustomerId() customer: string, @Body() dto: CreateRefundDto): Promise<Refund> {
    const charge = await this.ledger.find(customer, dto.charge);
    if (!charge) throw new NotFoundException('There is no such charge.');
    const id = await this.processor.refund(charge.id);
    await this.ledger.markRefunded(customer, charge.id);
    return { id, charge: charge.id, amount: charge.amount };
  }

  @Get('charges')
  @ApiOkResponse({ type: [Charge] })
  list(@CustomerId() customer: string): Promise<Charge[]> {
    return this.ledger.list(customer);
  }
}
