import { GoneException, Injectable, ServiceUnavailableException } from '@nestjs/common';

export const ITEMS = ['in_stock', 'sold_out', 'fails_once'] as const;
export type Item = (typeof ITEMS)[number];

export interface Parcel {
  charge: string;
  item?: Item;
}

/** A simulated warehouse, in this process's memory. It takes idempotency keys too. */
@Injectable()
export class SimulatedWarehouse {
  private readonly parcelsByKey = new Map<string, Parcel>();
  private readonly failedKeys = new Set<string>();

  get parcels(): Parcel[] {
    return [...this.parcelsByKey.values()];
  }

  async ship(parcel: Parcel, idempotencyKey: string): Promise<void> {
    if (parcel.item === 'sold_out') throw new GoneException('The item is sold out.');
    if (parcel.item === 'fails_once' && !this.failedKeys.has(idempotencyKey)) {
      this.failedKeys.add(idempotencyKey);
      throw new ServiceUnavailableException('The warehouse did not take the order.');
    }
    this.parcelsByKey.set(idempotencyKey, parcel);
  }
}
