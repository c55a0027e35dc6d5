import { Injectable } from '@nestjs/common';
import { currentOperation, Durable } from 'nestjs-idempotent';
import type { Charge, CreateChargeDto } from './charges.dto.js';
import { Ledger } from './ledger.js';
import { SimulatedProcessor } from './simulated-processor.js';
import { SimulatedWarehouse } from './simulated-warehouse.js';

@Injectable()
export class CheckoutService {
  constructor(
    private readonly processor: SimulatedProcessor,
    private readonly warehouse: SimulatedWarehouse,
    private readonly ledger: Ledger,
  ) {}

  /**
   * Each effect is a step and passes its key on, so a retry or another instance can finish the order after a crash.
   * If the warehouse refuses for good, the charge is refunded.
   */
  @Durable('checkout')
  async pay(customer: string, order: CreateChargeDto): Promise<Charge> {
    const operation = currentOperation();
    const { id, amount, currency } = await operation.step('charge', (key) => this.processor.charge(order, key), {
      undo: (payment) => this.processor.refund(payment.id),
    });
    await operation.step('ship', (key) => this.warehouse.ship({ charge: id, item: order.item }, key));
    return this.ledger.record(customer, { id, amount, currency, refunded: false });
  }
}
