export type Child = Node | string | false | undefined | readonly Child[];
type Attributes = Record<string, string | number | undefined>;

function fill(element: Element, attributes: Attributes, children: readonly Child[]): Element {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) element.setAttribute(name, String(value));
  }
  for (const child of children) {
    if (typeof child === 'string' || child instanceof Node) element.append(child);
    else if (child) fill(element, {}, child);
  }
  return element;
}

/** Strings become text nodes. Nothing on this page is ever parsed as markup. */
export function html(tag: string, attributes: Attributes, ...children: Child[]): Element {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag: string, attributes: Attributes, ...children: Child[]): Element {
  return fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

export function byId(id: string): HTMLElement {
  const element = document.getElementById(id);
  if (!element) throw new Error(`The page has no #${id}.`);
  return element;
}

/** Leaves equal text alone, so that screen readers do not announce it again. */
export function setText(node: Node, text: string): void {
  if (node.textContent !== text) node.textContent = text;
}

/** Children by `data-key`, or else by their place among those that have none. */
function keyedChildren(parent: Element): Map<string, ChildNode> {
  let place = 0;
  return new Map(
    Array.from(parent.childNodes, (node) => {
      const key = node instanceof Element ? node.getAttribute('data-key') : null;
      return [key === null ? `${node.nodeName} ${place++}` : `${node.nodeName}=${key}`, node];
    }),
  );
}

function patch(live: ChildNode, wanted: ChildNode): void {
  if (live.isEqualNode(wanted)) return;
  if (!(live instanceof Element && wanted instanceof Element)) {
    live.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of live.getAttributeNames()) {
    // Whether details are open is the reader's choice.
    if (!wanted.hasAttribute(name) && name !== 'open') live.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (live.getAttribute(name) !== value) live.setAttribute(name, value);
  }
  patchChildren(live, wanted);
}

/** Changes only what differs, so that focus, selection and scroll outlive a refresh. */
export function patchChildren(live: Element, wanted: Element): void {
  const unused = keyedChildren(live);
  const children = Array.from(keyedChildren(wanted), ([key, node]) => {
    const existing = unused.get(key);
    unused.delete(key);
    if (existing) patch(existing, node);
    return existing ?? node;
  });
  for (const node of unused.values()) node.remove();

  let next = live.firstChild;
  for (const child of children) {
    // Moving a node would take the focus from it, so the others move around that one.
    if (child === next || child.contains(document.activeElement)) next = child.nextSibling;
    else live.insertBefore(child, next);
  }
}

/**
 * Keeps the rows in view where they are while those above come, go or unfold. A browser's own
 * scroll anchoring loses its place when rows are reordered.
 */
export function holdingScroll(list: Element, change: () => void): void {
  const inView = Array.from(list.children, (row) => ({
    row,
    box: row.getBoundingClientRect(),
  })).filter(({ box }) => scrollY > 0 && box.bottom > 0 && box.top < innerHeight);
  change();
  const [leastShift = 0] = inView
    .filter(({ row }) => row.isConnected)
    .map(({ row, box }) => row.getBoundingClientRect().top - box.top)
    .sort((a, b) => Math.abs(a) - Math.abs(b));
  if (leastShift !== 0) scrollBy(0, leastShift);
}
