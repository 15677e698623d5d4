// The Python process behind the torch backend. Messages go both ways as two lengths, a JSON header and raw bytes.
import type { ChildProcessWithoutNullStreams } from "node:child_process";
import { fileURLToPath } from "node:url";
import { codeOf, InputError } from "../../support/errors.js";
import { type PythonEnding, pythonCommand, startPython } from "../../support/python-process.js";
import { awaitedLater } from "../backend.js";

const WORKER_SCRIPT = fileURLToPath(new URL("../../../assets/torch/worker.py", import.meta.url));

const LENGTHS_BYTES = 8;

const GET_PYTORCH =
  "Install it with \"python3 -m pip install 'torch>=2.6'\", or set CPTSCOPE_PYTHON to a Python 3.10 or later that has it.";
const NOTHING_LOST = "If the command has an --out folder, running it again goes on from what was finished there.";

/** By the kind of failure that the worker names. */
const FAILURES: Record<string, (text: string) => string> = {
  version: (text) => `The torch engine needs PyTorch 2.6 or later, but found ${text}. ${GET_PYTORCH}`,
  device: (text) => `PyTorch cannot use that device here: ${text}. Install a build for it, or pass --device cpu.`,
  file: (text) =>
    `${text} was changed, replaced or removed after it was opened. Run again once nothing is writing to it.`,
  memory: (text) =>
    `The device ran out of memory (${text}). Lower --device-memory, or on a CPU --memory, which makes the pieces of ` +
    `work smaller; or stop what else uses it. ${NOTHING_LOST}`,
  other: (text) =>
    `PyTorch failed (${text}). Run "cptscope doctor", or pass --device cpu --engine onnx. ${NOTHING_LOST}`,
};

export interface Reply<Header> {
  header: Header;
  payload: Buffer;
}

export class Worker {
  private readonly child: ChildProcessWithoutNullStreams;
  private readonly waiting: { resolve(reply: Reply<never>): void; reject(error: Error): void }[] = [];
  private readonly ended: Promise<void>;
  private received: Buffer[] = [];
  private receivedBytes = 0;
  private wantedBytes = LENGTHS_BYTES;
  private hasAnswered = false;
  private failure: Error | undefined;

  constructor(script = WORKER_SCRIPT) {
    // The worker also ends by itself once this process is gone, which covers a kill.
    const { child, ended } = startPython(script);
    this.child = child;
    child.stdout.on("data", (bytes: Buffer) => this.receive(bytes));
    this.ended = ended.then((ending) => this.fail(this.endingText(ending)));
  }

  /** Does nothing once the worker has failed: the next `ask` says so. */
  send(header: object, arrays: readonly ArrayBufferView[] = []): void {
    if (this.failure) return;
    const text = Buffer.from(JSON.stringify(header));
    const parts = arrays.map(({ buffer, byteOffset, byteLength }) => new Uint8Array(buffer, byteOffset, byteLength));
    const message = Buffer.concat([Buffer.alloc(LENGTHS_BYTES), text, ...parts]);
    message.writeUInt32LE(text.length, 0);
    message.writeUInt32LE(message.length - LENGTHS_BYTES - text.length, 4);
    // Messages go in one write, with the next question or once this process would wait.
    const { stdin } = this.child;
    if (!stdin.writableCorked) {
      stdin.cork();
      process.nextTick(() => stdin.uncork());
    }
    stdin.write(message);
  }

  ask<Header>(header: object): Promise<Reply<Header>> {
    this.send(header);
    this.child.stdin.uncork();
    return awaitedLater(
      new Promise((resolve, reject) => (this.failure ? reject(this.failure) : this.waiting.push({ resolve, reject }))),
    );
  }

  async stop(): Promise<void> {
    this.fail("The torch engine was closed.");
    await this.ended;
  }

  private receive(bytes: Buffer): void {
    this.received.push(bytes);
    this.receivedBytes += bytes.length;
    while (this.receivedBytes >= this.wantedBytes) {
      const all = this.received.length === 1 ? this.received[0] : Buffer.concat(this.received);
      const payloadStart = LENGTHS_BYTES + all.readUInt32LE(0);
      this.wantedBytes = payloadStart + all.readUInt32LE(4);
      this.received = [all];
      if (all.length < this.wantedBytes) return;
      const header = JSON.parse(all.toString("utf8", LENGTHS_BYTES, payloadStart));
      const payload = all.subarray(payloadStart, this.wantedBytes);
      if (header.failure) this.fail(FAILURES[header.failure](header.text));
      else this.waiting.shift()?.resolve({ header: header as never, payload });
      this.hasAnswered = true;
      this.received = [all.subarray(this.wantedBytes)];
      this.receivedBytes -= this.wantedBytes;
      this.wantedBytes = LENGTHS_BYTES;
    }
  }

  private endingText({ cause, error }: PythonEnding): string {
    const python = pythonCommand();
    if (error) {
      const failure = codeOf(error) === "ENOENT" ? "was not found" : `cannot be run (${cause})`;
      return `The torch engine needs Python with PyTorch, but ${python} ${failure}. ${GET_PYTORCH}`;
    }
    if (!this.hasAnswered)
      return `The torch engine needs PyTorch, but ${python} could not start it (${cause}). ${GET_PYTORCH}`;
    const guess = cause.startsWith("SIGKILL")
      ? "The system does that when it runs out of memory: lower --memory."
      : 'Run "cptscope doctor".';
    return `The PyTorch worker ended early (${cause}). ${guess} ${NOTHING_LOST}`;
  }

  /** The first cause is the one that counts. */
  private fail(message: string): void {
    this.failure ??= new InputError(message);
    for (const { reject } of this.waiting.splice(0)) reject(this.failure);
    this.child.kill("SIGKILL");
  }
}
