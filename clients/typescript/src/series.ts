// Events of one shape, as `session.series` carries them: the first, and what differs in the rest.

type Holder = Record<string | number, unknown>;

export interface Series {
  event: Holder & { seq: number | bigint };
  count: number;
  columns: { path: (string | number)[]; values: unknown[] }[];
}

/** They share nothing, since each is converted in place. */
export function* eventsOf({ event: first, count, columns }: Series): Iterable<unknown> {
  for (let index = 0; index < count; index++) {
    const event = structuredClone(first);
    event.seq = Number(first.seq) + index;
    for (const { path, values } of columns) {
      const holder = path.slice(0, -1).reduce<Holder>((at, step) => at[step] as Holder, event);
      holder[path.at(-1)!] = values[index];
    }
    yield event;
  }
}
