import { Body, Controller, Get, NotFoundException, Post, UseGuards } from '@nestjs/common';
import { ApiBearerAuth, ApiCreatedResponse, ApiOkResponse } from '@nestjs/swagger';
import { CurrentOperation, Idempotent, Operation } from 'nestjs-idempotent';
import { Charge, CreateChargeDto, CreateRefundDto, Refund } from './charges.dto.js';
import { CustomerGuard, CustomerId } from './customer.guard.js';
import { Ledger } from './ledger.js';
import { SimulatedProcessor } from './simulated-processor.js';

@Controller()
@UseGuards(CustomerGuard)
@ApiBearerAuth()
export class ChargesController {
  constructor(
    private readonly processor: SimulatedProcessor,
    private readonly ledger: Ledger,
  ) {}

  /** Each effect is a step, and the processor gets the step's key. So a retry can safely finish after a crash. */
  @Post('charges')
  @Idempotent({ resumable: true })
  @ApiCreatedResponse({ type: Charge })
  async create(
    @CustomerId() customer: string,
    @Body() dto: CreateChargeDto,
    @CurrentOperation() operation: Operation,
  ): Promise<Charge> {
    const { id, amount, currency } = await operation.step('charge', (key) => this.processor.charge(dto, key));
    return this.ledger.record(operation, customer, { id, amount, currency, refunded: false });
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
