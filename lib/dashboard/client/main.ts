import type { Overview } from '../view.js';
import { fetchOverview, Refusal } from './api.js';
import { confirmAction } from './confirm.js';
import { type Choices, dependencies } from './dependencies.js';
import { byId, holdingScroll, html, patchChildren, setText } from './dom.js';

const REFRESH_MS = 2000;
const TYPING_PAUSE_MS = 200;

const content = byId('content');
const filterBox = byId('filter') as HTMLInputElement;
// The address keeps the filter through a reload, and in a link.
filterBox.value = new URLSearchParams(location.hash.slice(1)).get('filter') ?? '';
const choices: Choices = { filter: filterBox.value, unfolded: new Map(), order: [] };
let latest: { overview: Overview; at: Date } | undefined;
let timer: number | undefined;
let requests = 0;

function draw(): void {
  if (!latest) return;
  const { overview } = latest;
  // What someone is working in must not fold away when it recovers.
  const inUse = document.activeElement?.closest('.policy')?.closest('section')?.dataset.key;
  if (inUse !== undefined) choices.unfolded.set(inUse, true);
  // Worst first, but a card must not leave the view of someone who has scrolled to it.
  if (scrollY === 0 || choices.order.length === 0)
    choices.order = overview.dependencies.map(({ name }) => name);
  holdingScroll(content, () => {
    patchChildren(content, html('main', {}, dependencies(overview, choices)));
  });
  setText(byId('instance'), overview.instance + (overview.actions ? '' : ' · read-only'));
}

function explain(failure: unknown): string {
  const age = latest ? ` What you see is from ${latest.at.toLocaleTimeString()}.` : '';
  if (!(failure instanceof Refusal)) return `The application does not answer.${age} Trying again…`;
  return failure.status === 401 || failure.status === 403
    ? `Access is refused.${age} Reload the page to sign in again.`
    : `The application answers with HTTP ${failure.status}.${age} Trying again…`;
}

function showConnection(problem?: string): void {
  const failing = latest?.overview.dependencies.filter(({ health }) => health === 'failing').length;
  const headline = problem ? 'Disconnected' : failing && `${failing} failing`;
  document.title = headline ? `${headline} · Resilience` : 'Resilience';
  const alarms = [failing && `${failing} failing`, latest?.overview.isOverloaded && 'overloaded'];
  setText(byId('alarm'), alarms.filter(Boolean).join(' · '));
  byId('alarm').hidden = !alarms.some(Boolean);
  document.body.className = problem ? 'disconnected' : 'live';
  setText(byId('connection'), problem ? 'Disconnected' : 'Live');
  setText(byId('problem'), problem ?? '');
  byId('problem').hidden = !problem;
}

async function refresh(): Promise<void> {
  const request = ++requests;
  const [result] = await Promise.allSettled([fetchOverview(choices.filter)]);
  // A later request has taken over, and this answer may be older than its own.
  if (request !== requests) return;
  refreshIn(REFRESH_MS);
  if (result.status === 'rejected') {
    showConnection(explain(result.reason));
    return;
  }
  latest = { overview: result.value, at: new Date() };
  showConnection();
  draw();
}

function refreshIn(ms: number): void {
  clearTimeout(timer);
  timer = window.setTimeout(() => void refresh(), ms);
}

content.addEventListener('click', ({ target }) => {
  const button = (target as Element).closest('button');
  if (!button || button.getAttribute('aria-disabled') === 'true') return;
  const { fold } = button.dataset;
  if (fold === undefined) {
    confirmAction(button, latest?.overview.hasFleet ?? false, () => void refresh());
    return;
  }
  choices.unfolded.set(fold, button.getAttribute('aria-expanded') !== 'true');
  draw();
});

filterBox.addEventListener('input', () => {
  const filter = (choices.filter = filterBox.value);
  history.replaceState(null, '', `#${filter && String(new URLSearchParams({ filter }))}`);
  scrollTo(0, 0);
  draw();
  // Only the server knows every partition.
  refreshIn(TYPING_PAUSE_MS);
});

byId('alarm').addEventListener('click', () => {
  scrollTo(0, 0);
  draw();
});

document.addEventListener('keydown', (event) => {
  if (event.key !== '/' || event.target === filterBox) return;
  event.preventDefault();
  filterBox.focus();
});

// Browsers slow the timers of a hidden tab.
document.addEventListener('visibilitychange', () => {
  if (!document.hidden) void refresh();
});

void refresh();
