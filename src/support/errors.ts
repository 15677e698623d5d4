/** Something the user can put right. The message names the file or setting, the cause and the way out. */
export class InputError extends Error {
  override readonly name: string = "InputError";
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The code of a system error, such as `ENOENT`. */
export function codeOf(error: unknown): string | undefined {
  return error instanceof Error && "code" in error ? String(error.code) : undefined;
}

/** Gathers what is wrong with the input, so that users can mend it all in one go. */
export class Problems {
  private readonly messages = new Set<string>();

  constructor(private readonly subject: string) {}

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
