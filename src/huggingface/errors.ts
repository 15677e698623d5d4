import { InputError } from "../support/errors.js";

/** The Hub is switched off or out of reach, and the cache cannot stand in for it. */
export class HubUnreachableError extends InputError {
  override readonly name: string = "HubUnreachableError";
}

/** The Hub answered that something is missing or closed to this user. */
export class HubRefusalError extends InputError {
  override readonly name: string = "HubRefusalError";
}
