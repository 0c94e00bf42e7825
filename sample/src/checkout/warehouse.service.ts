import { Injectable, Logger } from '@nestjs/common';

/** Stands in for your warehouse, and only logs. Send `key` with each request, as to the gateway. */
@Injectable()
export class WarehouseService {
  private readonly logger = new Logger(WarehouseService.name);

  reserve(orderId: string, key: string): Promise<string> {
    return this.ask(`Reserve the books of order ${orderId}`, key);
  }

  ship(reservation: string, key: string): Promise<string> {
    return this.ask(`Ship reservation ${reservation}`, key);
  }

  cancel(reservation: string, key: string): Promise<string> {
    return this.ask(`Cancel reservation ${reservation}`, key);
  }

  /** Gives the warehouse's id for the job. */
  private ask(job: string, key: string): Promise<string> {
    const id = key.slice(0, 8);
    this.logger.log(`${job} (${id})`);
    return Promise.resolve(id);
  }
}
