import type { Call } from '../core/call.js';
import type { SharingSettings } from '../core/partitions.js';
import type { Step } from '../core/passage.js';
import type { Next } from '../core/policy.js';
import { StatefulPolicy } from '../core/stateful.policy.js';
import type { BudgetSettings, RetryBudget } from './retry-budget.js';

/** A policy that spends a budget on extra attempts. */
export abstract class RepeatingPolicy<
  Settings extends SharingSettings & BudgetSettings,
> extends StatefulPolicy<Settings, RetryBudget> {
  private overflow: RetryBudget | undefined;

  /** The partitions that find no room share one budget. */
  protected withoutRoom(call: Call, next: Next): Step {
    return this.guard((this.overflow ??= this.states.create()), call, next);
  }
}
