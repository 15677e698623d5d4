// Reads the part of Python's pickle format that `torch.save` uses for weights. It only builds data: a name in the
// pickle means what the caller's table says it means, and nothing is ever imported or run.
// Lists and tuples become arrays, and dictionaries become maps.
import { InputError } from "../support/errors.js";
import { cutShort, damaged, type StoredFile } from "./stored-file.js";

export const MAX_PICKLE_BYTES = 16 * 2 ** 20;
/** A tensor takes about 35. */
const MAX_INSTRUCTIONS = 1_000_000;
const STOP = 46;

export interface PickleHooks {
  /** The value of a name such as `collections.OrderedDict`: a function of an argument list, data, or undefined. */
  findClass(name: string): unknown;
  persistentLoad(id: unknown): unknown;
}

export class PickleReader {
  /** Just past the last pickle that was read. */
  position = 0;
  private stack: unknown[] = [];
  private readonly outerStacks: unknown[][] = [];
  private readonly memo = new Map<number, unknown>();
  private instructionCount = 0;

  constructor(
    private readonly file: StoredFile,
    private readonly bytes: Buffer,
    private readonly hooks: PickleHooks,
  ) {}

  /** Reads the next of the pickles that lie end to end in `bytes`. */
  next(): unknown {
    this.memo.clear();
    for (;;) {
      if (++this.instructionCount > MAX_INSTRUCTIONS) throw this.tooLarge(`${MAX_INSTRUCTIONS} instructions`);
      const opcode = this.unsigned(1);
      if (opcode === STOP) return this.pop();
      const instruction = this.instructions[opcode];
      if (!instruction) throw damaged(this.file, `its pickle has instruction ${opcode}, which weights never need`);
      instruction();
    }
  }

  private readonly instructions: Record<number, (() => unknown) | undefined> = {
    /* PROTO */ 128: () => this.take(1),
    /* FRAME */ 149: () => this.take(8),
    /* MARK */ 40: () => this.mark(),
    /* NONE */ 78: () => this.push(null),
    /* NEWTRUE */ 136: () => this.push(true),
    /* NEWFALSE */ 137: () => this.push(false),
    /* BININT */ 74: () => this.push(this.take(4).readInt32LE()),
    /* BININT1 */ 75: () => this.push(this.unsigned(1)),
    /* BININT2 */ 77: () => this.push(this.unsigned(2)),
    /* LONG1 */ 138: () => this.push(this.longInteger()),
    /* BINFLOAT */ 71: () => this.push(this.take(8).readDoubleBE()),
    /* BINUNICODE */ 88: () => this.push(this.text(4)),
    /* SHORT_BINUNICODE */ 140: () => this.push(this.text(1)),
    /* BINSTRING */ 84: () => this.push(this.text(4)),
    /* SHORT_BINSTRING */ 85: () => this.push(this.text(1)),
    /* EMPTY_TUPLE */ 41: () => this.push([]),
    /* TUPLE */ 116: () => this.push(this.popToMark()),
    /* TUPLE1 */ 133: () => this.push(this.popMany(1)),
    /* TUPLE2 */ 134: () => this.push(this.popMany(2)),
    /* TUPLE3 */ 135: () => this.push(this.popMany(3)),
    /* EMPTY_LIST */ 93: () => this.push([]),
    /* APPEND */ 97: () => this.append(this.popMany(1)),
    /* APPENDS */ 101: () => this.append(this.popToMark()),
    /* EMPTY_DICT */ 125: () => this.push(new Map()),
    /* SETITEM */ 115: () => this.setItems(this.popMany(2)),
    /* SETITEMS */ 117: () => this.setItems(this.popToMark()),
    /* BINPUT */ 113: () => this.memo.set(this.unsigned(1), this.top()),
    /* LONG_BINPUT */ 114: () => this.memo.set(this.unsigned(4), this.top()),
    /* MEMOIZE */ 148: () => this.memo.set(this.memo.size, this.top()),
    /* BINGET */ 104: () => this.recall(this.unsigned(1)),
    /* LONG_BINGET */ 106: () => this.recall(this.unsigned(4)),
    /* GLOBAL */ 99: () => this.pushGlobal([this.line(), this.line()]),
    /* STACK_GLOBAL */ 147: () => this.pushGlobal(this.popMany(2)),
    /* BINPERSID */ 81: () => this.push(this.hooks.persistentLoad(this.pop())),
    /* REDUCE */ 82: () => this.reduce(this.popMany(2)),
    // A state dictionary's only attribute is its modules' version numbers.
    /* BUILD */ 98: () => this.pop(),
  };

  private take(length: number): Buffer {
    if (this.position + length > this.bytes.length) {
      if (this.bytes.length === MAX_PICKLE_BYTES) throw this.tooLarge(`${MAX_PICKLE_BYTES} bytes`);
      throw cutShort(this.file, "its pickle ends early");
    }
    this.position += length;
    return this.bytes.subarray(this.position - length, this.position);
  }

  private unsigned(width: number): number {
    return this.take(width).readUIntLE(0, width);
  }

  /** Exact up to 2^53, which covers every size and offset. */
  private longInteger(): number {
    const digits = this.take(this.unsigned(1));
    return digits.reduceRight((value, digit) => value * 256 + digit, (digits.at(-1) ?? 0) < 128 ? 0 : -1);
  }

  private text(lengthWidth: number): string {
    return this.take(this.unsigned(lengthWidth)).toString("utf8");
  }

  private line(): string {
    const end = this.bytes.indexOf("\n", this.position);
    return this.take((end < 0 ? this.bytes.length : end) - this.position + 1)
      .toString("utf8")
      .slice(0, -1);
  }

  private push(value: unknown): void {
    this.stack.push(value);
  }

  private top(): unknown {
    return this.stack.length > 0 ? this.stack.at(-1) : this.malformed();
  }

  private popMany(count: number): unknown[] {
    return this.stack.length >= count ? this.stack.splice(-count) : this.malformed();
  }

  private pop(): unknown {
    return this.popMany(1)[0];
  }

  private mark(): void {
    this.outerStacks.push(this.stack);
    this.stack = [];
  }

  private popToMark(): unknown[] {
    const items = this.stack;
    this.stack = this.outerStacks.pop() ?? this.malformed();
    return items;
  }

  private append(items: unknown[]): void {
    const list = this.top();
    if (!Array.isArray(list)) this.malformed();
    for (const item of items) list.push(item);
  }

  private setItems(items: unknown[]): void {
    const dictionary = this.top();
    if (!(dictionary instanceof Map) || items.length % 2 !== 0) this.malformed();
    for (let index = 0; index < items.length; index += 2) dictionary.set(items[index], items[index + 1]);
  }

  private recall(index: number): void {
    this.push(this.memo.has(index) ? this.memo.get(index) : this.malformed());
  }

  private pushGlobal(parts: unknown[]): void {
    if (!parts.every((part) => typeof part === "string" && part.length <= 200)) this.malformed();
    const name = parts.join(".");
    const value = this.hooks.findClass(name);
    if (value === undefined) {
      throw new InputError(
        `${this.file.path} refers to the Python object ${JSON.stringify(name)}, which plain weights do not need. ` +
          "Nothing in it was run. If you trust the file, load it in Python and save it as safetensors.",
      );
    }
    this.push(value);
  }

  private reduce([build, parameters]: unknown[]): void {
    if (typeof build !== "function" || !Array.isArray(parameters)) this.malformed();
    this.push(build(parameters));
  }

  private malformed(): never {
    throw damaged(this.file, `its pickle makes no sense at byte ${this.position}`);
  }

  private tooLarge(limit: string): InputError {
    return new InputError(`${this.file.path} has a pickle past the limit of ${limit}. Save it as safetensors.`);
  }
}
