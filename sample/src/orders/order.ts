import * as v from 'valibot';

const token = (message: string): v.GenericSchema<string> =>
  v.pipe(v.string(message), v.regex(/^[\w-]{1,64}$/, message));

const CENTS = 'must be a whole number of cents, from 1 to 99999999';

export const orderIdSchema = token('must be a string of 1 to 64 letters, digits, - or _');

export const purchaseSchema = v.object(
  {
    orderId: orderIdSchema,
    amount: v.message(
      v.pipe(v.number(), v.integer(), v.minValue(1), v.maxValue(99_999_999)),
      CENTS,
    ),
    card: token('must be a card token, such as tok_visa'),
  },
  ({ path }) => (path ? 'is required' : 'The body must be JSON, with orderId, amount and card'),
);

export type Purchase = v.InferOutput<typeof purchaseSchema>;

/** `pending` means that nobody knows yet: the card may or may not have been charged. */
export type Payment =
  { status: 'pending' } | { status: 'paid'; chargeId: string } | { status: 'declined' };

export interface Order extends Purchase {
  payment: Payment;
}
