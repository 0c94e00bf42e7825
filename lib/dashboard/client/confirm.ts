import { act, Refusal } from './api.js';
import { byId } from './dom.js';
import { duration } from './format.js';

interface Question {
  readonly verb: string;
  readonly title: string;
  readonly effect: string;
  readonly query: object;
}

function questionFor(data: DOMStringMap, hasFleet: boolean): Question {
  const { action, breaker = '', partition, target = '', attempt, total } = data;
  const reach = hasFleet ? 'It reaches every instance' : 'It reaches this instance only';
  if (action === 'apply') {
    const inAll = total ? `, and a call ${duration(Number(total))} in all` : '';
    const effect = `Each attempt gets ${duration(Number(attempt))}${inAll}. ${reach}, ${hasFleet ? 'for a day' : 'until it restarts'}.`;
    return {
      verb: 'Apply',
      title: `Change the timeout of “${target}”?`,
      effect,
      query: { target, attempt, total },
    };
  }
  if (action === 'undo') {
    return {
      verb: 'Undo',
      title: `Undo all live changes of “${target}”?`,
      effect: `Its settings are those of the boot again. ${reach}.`,
      query: { target },
    };
  }
  const verb = action === 'trip' ? 'Trip' : 'Reset';
  const effect =
    action === 'trip'
      ? 'Its calls are rejected, or go to their fallbacks, until someone resets it.'
      : 'It closes and forgets its failures, so all calls reach the dependency at once.';
  const which = partition === undefined ? '' : ` for “${partition}”`;
  return {
    verb,
    title: `${verb} the breaker “${breaker}”${which}?`,
    effect,
    query: { breaker, partition },
  };
}

/** What the dialog is asking now. An answer to an earlier question must leave it alone. */
let asked: Question | undefined;

/** Names what it is about to change, since rows move when their health does. */
export function confirmAction(button: HTMLElement, hasFleet: boolean, onDone: () => void): void {
  const { action = '' } = button.dataset;
  const question = (asked = questionFor(button.dataset, hasFleet));
  const dialog = byId('confirm') as HTMLDialogElement;
  const [error, yes] = [byId('confirm-error'), byId('confirm-yes')];
  const showBusy = (isBusy: boolean): void => {
    yes.setAttribute('aria-disabled', String(isBusy));
    yes.textContent = isBusy ? 'Sending…' : question.verb;
  };
  byId('confirm-title').textContent = question.title;
  byId('confirm-effect').textContent = question.effect;
  error.textContent = '';
  showBusy(false);

  byId('confirm-no').onclick = () => {
    dialog.close();
  };
  yes.onclick = async () => {
    if (yes.getAttribute('aria-disabled') === 'true') return;
    showBusy(true);
    const [result] = await Promise.allSettled([act(action, question.query)]);
    onDone();
    if (asked !== question) return;
    showBusy(false);
    if (result.status === 'fulfilled') dialog.close();
    else if (result.reason instanceof Refusal)
      error.textContent = `Refused: ${result.reason.message}`;
    else error.textContent = 'The application did not answer, so it may or may not have changed.';
  };
  dialog.showModal();
}
