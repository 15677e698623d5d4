import { InputError } from "../support/errors.js";

/** Gathers what is wrong with the input, so that users can mend it all in one go. */
export class Problems {
  private readonly messages = new Set<string>();

  constructor(private readonly subject: "study" | "experiment" | "repair") {}

  add(message: string): void {
    this.messages.add(message);
  }

  /** Gives undefined where the work refuses its input. */
  async attempt<Value>(work: () => Value | Promise<Value>): Promise<Value | undefined> {
    try {
      return await work();
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      this.add(error.message);
      return undefined;
    }
  }

  get any(): boolean {
    return this.messages.size > 0;
  }

  toError(): InputError {
    const messages = [...this.messages];
    if (messages.length === 1) return new InputError(messages[0]);
    const lines = messages.map((message, index) => `${index + 1}. ${message}`);
    return new InputError(`The ${this.subject} has ${messages.length} problems:\n${lines.join("\n")}`);
  }
}
