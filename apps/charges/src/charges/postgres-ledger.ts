import { Injectable, type OnModuleInit } from '@nestjs/common';
import { currentOperation } from 'nestjs-idempotent';
import type { PoolClient } from 'pg';
import { Database } from '../database.module.js';
import type { Charge } from './charges.dto.js';
import { Ledger } from './ledger.js';

const SELECT = 'select id, amount, currency, refunded from charges where customer = $1';

@Injectable()
export class PostgresLedger extends Ledger implements OnModuleInit {
  constructor(private readonly database: Database) {
    super();
  }

  async onModuleInit(): Promise<void> {
    // The lock lets several instances boot at once.
    await this.database.query(`
      select pg_advisory_xact_lock(hashtext('charges'));
      create table if not exists charges (
        customer text not null,
        id text not null,
        amount integer not null,
        currency text not null,
        refunded boolean not null default false,
        created_at timestamptz not null default now(),
        primary key (customer, id)
      )`);
  }

  /** The row and the step commit together, so a crash leaves both or neither. */
  record(customer: string, charge: Charge): Promise<Charge> {
    return currentOperation().transaction('record', async (db: PoolClient) => {
      const values = [customer, charge.id, charge.amount, charge.currency];
      await db.query('insert into charges (customer, id, amount, currency) values ($1, $2, $3, $4)', values);
      return charge;
    });
  }

  async find(customer: string, id: string): Promise<Charge | undefined> {
    return (await this.database.query<Charge>(`${SELECT} and id = $2`, [customer, id])).rows[0];
  }

  async list(customer: string): Promise<Charge[]> {
    return (await this.database.query<Charge>(`${SELECT} order by created_at`, [customer])).rows;
  }

  async markRefunded(customer: string, id: string): Promise<void> {
    await this.database.query('update charges set refunded = true where customer = $1 and id = $2', [customer, id]);
  }
}
