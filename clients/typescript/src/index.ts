export type {
  CallOptions,
  Client,
  ConnectOptions,
  Method,
  Params,
  Result,
  Subscription,
  Target,
} from "./api.js";
export { connect } from "./client.js";
export { ConnectionLost, NcaiError, ServerError, Unreachable } from "./errors.js";
export * as types from "./generated/types.js";
