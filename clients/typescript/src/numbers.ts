// msgpack writes an integer in as few bytes as its value needs, so the decoder gives a number or a
// bigint by size. Here it gets the one type that the schema promises, whatever its size.

import { OBJECTS } from "./generated/shapes.js";

/**
 * Where a value's integers are: `"u64"`, `"integer"`, `"Scalar"`, the name of one of `OBJECTS`,
 * an array's items, or an object's fields, with `*` for all others.
 */
export type Shape = string | [Shape] | { [field: string]: Shape };

type Fields = Record<string, unknown>;

/** Converts in place. What has no shape, as a newer server's field, is a number if that is exact. */
export function typed(value: unknown, shape?: Shape): unknown {
  if (typeof value === "number") return shape === "u64" ? BigInt(value) : value;
  if (typeof value === "bigint") {
    if (shape === "u64") return value;
    const number = Number(value);
    return shape === "integer" || Number.isSafeInteger(number) ? number : value;
  }
  if (typeof value !== "object" || value === null || value instanceof Uint8Array) return value;

  const inner = typeof shape === "string" ? OBJECTS[shape] : shape;
  if (Array.isArray(value)) {
    const item = Array.isArray(inner) ? inner[0] : undefined;
    return value.map((each) => typed(each, item));
  }
  const shapes = typeof inner === "object" && !Array.isArray(inner) ? inner : {};
  const fields = value as Fields;
  for (const name in fields) {
    const field = shapes[name] ?? shapes["*"];
    fields[name] = field === "Scalar" ? scalar(fields[name], fields) : typed(fields[name], field);
  }
  return fields;
}

/** An integer of the target is always a bigint, also one of 128 bits, which comes as a string. */
function scalar(value: unknown, { valueType }: Fields): unknown {
  const whole = valueType === "int" || valueType === "pointer";
  return whole && (typeof value === "number" || typeof value === "string") ? BigInt(value) : value;
}
