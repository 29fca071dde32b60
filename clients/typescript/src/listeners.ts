import type { Subscription } from "./api.js";

export class Listeners<T> {
  readonly #entries = new Set<{ listener: (value: T) => void }>();

  add(listener: (value: T) => void): Subscription {
    const entry = { listener };
    const dispose = () => void this.#entries.delete(entry);
    this.#entries.add(entry);
    return { dispose, [Symbol.dispose]: dispose };
  }

  /** A listener's exception is uncaught, as an EventEmitter's is, but harms no other listener. */
  emit(value: T): void {
    for (const entry of [...this.#entries]) {
      try {
        if (this.#entries.has(entry)) entry.listener(value);
      } catch (error) {
        queueMicrotask(() => {
          throw error;
        });
      }
    }
  }
}
