// Which weights stay on the device. A sweep goes round and round its weights, so where they do not all fit, dropping
// the longest unused would drop each one just before its turn. Instead those that the work at hand has named stay put,
// and the others of them stream through. Weights that it has not named go first, the longest unused first.

interface Kept {
  id: number;
  sent: Promise<void>;
  bytes: number;
  users: number;
}

export class KeptWeights<Key> {
  /** The longest unused comes first. */
  private readonly others = new Map<Key, Kept>();
  private readonly named = new Map<Key, Kept>();
  private names: ReadonlySet<Key> = new Set();
  private namedBytes = 0;
  private bytes = 0;

  constructor(
    private readonly room: () => number,
    private readonly drop: (id: number) => void,
  ) {}

  get all(): Kept[] {
    return [...this.others.values(), ...this.named.values()];
  }

  name(names: ReadonlySet<Key>): void {
    const entries = [...this.others, ...this.named];
    for (const [key, entry] of entries) this.remove(key, entry);
    this.names = names;
    for (const [key, entry] of entries) this.add(key, entry);
  }

  /** Whether these weights are here, or would stay if they came. */
  admits(key: Key, bytes: number): boolean {
    if (this.named.has(key) || this.others.has(key)) return true;
    return this.namedBytes + bytes <= this.room() && (this.names.has(key) || 2 * bytes <= this.room());
  }

  /** Only for weights that it admits. Each use needs its `release`. */
  use(key: Key, bytes: number, send: () => Pick<Kept, "id" | "sent">): Kept {
    let entry = this.named.get(key);
    if (!entry) {
      entry = this.others.get(key);
      if (entry) this.remove(key, entry);
      else this.makeRoom(bytes);
      entry ??= { ...send(), bytes, users: 0 };
      this.add(key, entry);
    }
    entry.users++;
    return entry;
  }

  release(entry: Kept): void {
    entry.users--;
    this.makeRoom();
  }

  /** Weights that are in use stay, even past the room. Named ones go only if they alone overfill it. */
  makeRoom(added = 0): void {
    const room = this.room() - added;
    for (const entries of [this.others, this.named]) {
      for (const [key, entry] of entries) {
        if ((entries === this.named ? this.namedBytes : this.bytes) <= room) break;
        if (entry.users > 0) continue;
        this.remove(key, entry);
        this.drop(entry.id);
      }
    }
  }

  private add(key: Key, entry: Kept): void {
    const isNamed = this.names.has(key);
    (isNamed ? this.named : this.others).set(key, entry);
    this.bytes += entry.bytes;
    if (isNamed) this.namedBytes += entry.bytes;
  }

  private remove(key: Key, { bytes }: Kept): void {
    this.bytes -= bytes;
    if (this.named.delete(key)) this.namedBytes -= bytes;
    else this.others.delete(key);
  }
}
