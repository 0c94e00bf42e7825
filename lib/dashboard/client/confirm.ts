import { act, Refusal } from './api.js';
import { byId } from './dom.js';

const TRIP = {
  verb: 'Trip',
  effect: 'Its calls are rejected, or go to their fallbacks, until someone resets it.',
};
const RESET = {
  verb: 'Reset',
  effect: 'It closes and forgets its failures, so all calls reach the dependency at once.',
};

/** Names the breaker before acting on it, since rows move when their health changes. */
export function confirmAction(button: HTMLElement, onDone: () => void): void {
  const { action = '', breaker = '', partition } = button.dataset;
  const { verb, effect } = action === 'trip' ? TRIP : RESET;
  const dialog = byId('confirm') as HTMLDialogElement;
  const error = byId('confirm-error');
  const which = partition === undefined ? '' : ` for “${partition}”`;
  byId('confirm-title').textContent = `${verb} the breaker “${breaker}”${which}?`;
  byId('confirm-effect').textContent = effect;
  byId('confirm-yes').textContent = verb;
  error.textContent = '';

  byId('confirm-no').onclick = () => {
    dialog.close();
  };
  byId('confirm-yes').onclick = async () => {
    try {
      await act(action, breaker, partition);
      dialog.close();
    } catch (failure) {
      error.textContent =
        failure instanceof Refusal
          ? `Refused: ${failure.message}`
          : 'The application did not answer, so the breaker may or may not have changed.';
    }
    onDone();
  };
  dialog.showModal();
}
