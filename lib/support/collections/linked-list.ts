export interface ListNode<T> {
  readonly value: T;
  previous: ListNode<T> | undefined;
  next: ListNode<T> | undefined;
  listed: boolean;
}

/** A queue that any entry can leave in constant time. */
export class LinkedList<T> {
  size = 0;
  private head: ListNode<T> | undefined;
  private tail: ListNode<T> | undefined;

  get first(): T | undefined {
    return this.head?.value;
  }

  get last(): T | undefined {
    return this.tail?.value;
  }

  push(value: T): ListNode<T> {
    const node: ListNode<T> = { value, previous: this.tail, next: undefined, listed: true };
    if (this.tail) this.tail.next = node;
    else this.head = node;
    this.tail = node;
    this.size++;
    return node;
  }

  unshift(value: T): ListNode<T> {
    const node: ListNode<T> = { value, previous: undefined, next: this.head, listed: true };
    if (this.head) this.head.previous = node;
    else this.tail = node;
    this.head = node;
    this.size++;
    return node;
  }

  shift(): T | undefined {
    const node = this.head;
    if (node) this.remove(node);
    return node?.value;
  }

  pop(): T | undefined {
    const node = this.tail;
    if (node) this.remove(node);
    return node?.value;
  }

  /** Does nothing if the node has already left. */
  remove(node: ListNode<T>): void {
    if (!node.listed) return;
    if (node.previous) node.previous.next = node.next;
    else this.head = node.next;
    if (node.next) node.next.previous = node.previous;
    else this.tail = node.previous;
    node.previous = node.next = undefined;
    node.listed = false;
    this.size--;
  }
}
