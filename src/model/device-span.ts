// The layers that stay on a GPU during a pass. Only a session's own weights stay there, so each has a session.
//
// A pass visits its layers in a cycle, where dropping the oldest would drop each just before its next use. So the first
// span that fits stays for the whole pass, and the other layers take turns in one more place.
import type { Tensor } from "../checkpoint/tensor.js";
import type { BoundProgram, Feeds, Program, Runtime } from "../runtime/runtime.js";
import { product, sum } from "../support/lists.js";

/** A session also keeps room for one block's activations, which is at most about as large as its weights. */
const BYTES_PER_PARAMETER = 8;

interface Entry {
  key: string;
  tensors: readonly Tensor[];
  program: BoundProgram;
}

export class DeviceSpan {
  private readonly staying: Entry[] = [];
  private visiting: Entry | undefined;
  private room: number;

  constructor(private readonly runtime: Runtime) {
    this.room = runtime.deviceMemory;
  }

  /** `read` gives the values of `tensors`, and is called only if they are not on the device. */
  async programFor(program: Program, tensors: readonly Tensor[], read: () => Promise<Feeds>): Promise<BoundProgram> {
    const found = [...this.staying, this.visiting].find(
      (entry) => entry?.key === program.key && entry.tensors.every((tensor, index) => tensor === tensors[index]),
    );
    if (found) return found.program;
    await this.visiting?.program.release();
    this.visiting = undefined;
    const entry = { key: program.key, tensors, program: await this.runtime.bind(program, await read()) };
    const bytes = BYTES_PER_PARAMETER * sum(tensors.map(({ shape }) => product(shape)));
    if (2 * bytes <= this.room) {
      this.room -= bytes;
      this.staying.push(entry);
    } else {
      this.visiting = entry;
    }
    return entry.program;
  }

  async release(): Promise<void> {
    for (const entry of [...this.staying.splice(0), this.visiting]) await entry?.program.release();
    this.visiting = undefined;
  }
}
