// zstd, by the reference decoder as WebAssembly. The package's own methods look at no error code, so that a damaged
// file gives wrong bytes or never ends. We call the decoder's C functions ourselves.
import { ZSTDDecoder } from "zstddec/stream";

/** Numbers that are not sizes are addresses in `memory`. */
interface Decoder {
  memory: { buffer: ArrayBuffer };
  malloc(bytes: number): number;
  free(address: number): void;
  ZSTD_createDCtx(): number;
  ZSTD_freeDCtx(context: number): void;
  /** 0 at the end of a frame, more inside one, and an error's code negated. */
  ZSTD_decompressStream(context: number, output: number, input: number): number;
}

const PIECE_BYTES = 128 * 1024;
/** The input and the output are each described by three words: address, size, and bytes done. */
const DESCRIPTION_BYTES = 12;
const WINDOW_TOO_LARGE = -16;
const DAMAGED = "a damaged or unfinished zstd file";

/** Its message completes "The file is ...". */
export class ZstdError extends Error {}

let loading: Promise<Decoder> | undefined;

function loadDecoder(): Promise<Decoder> {
  loading ??= new Promise((resolve, reject) => {
    const wrapper = new ZSTDDecoder();
    const connect = wrapper._init;
    wrapper._init = (loaded) => {
      connect(loaded);
      resolve(loaded.instance.exports as unknown as Decoder);
    };
    wrapper.init().catch(reject);
  });
  return loading;
}

/** One run of frames. It holds their window and two pieces, however much a piece unpacks to. */
class ZstdStream {
  private readonly context: number;
  private readonly space: number;
  private isInFrame = false;

  constructor(private readonly decoder: Decoder) {
    this.context = decoder.ZSTD_createDCtx();
    this.space = decoder.malloc(2 * (DESCRIPTION_BYTES + PIECE_BYTES));
  }

  *push(packed: Uint8Array): Generator<Buffer> {
    const [input, output] = [this.space, this.space + DESCRIPTION_BYTES + PIECE_BYTES];
    // Views are made anew each time, as they are lost when the memory grows.
    const described = (at: number): Uint32Array => new Uint32Array(this.decoder.memory.buffer, at, 3);
    const bytes = (at: number, count: number): Uint8Array =>
      new Uint8Array(this.decoder.memory.buffer, at + DESCRIPTION_BYTES, count);
    for (let start = 0; start < packed.length; start += PIECE_BYTES) {
      const piece = packed.subarray(start, start + PIECE_BYTES);
      bytes(input, piece.length).set(piece);
      described(input).set([input + DESCRIPTION_BYTES, piece.length, 0]);
      // The decoder leaves a frame's last byte unread until it has given all the frame's output.
      while (described(input)[2] < piece.length) {
        described(output).set([output + DESCRIPTION_BYTES, PIECE_BYTES, 0]);
        const status = this.decoder.ZSTD_decompressStream(this.context, output, input);
        if (status === WINDOW_TOO_LARGE) {
          throw new ZstdError('packed with a zstd window over 128 MiB, the limit. Unpack it with "zstd -d --long=31"');
        }
        if (status < 0) throw new ZstdError(`${DAMAGED} (error ${-status}). Copy or download it again`);
        this.isInFrame = status > 0;
        if (described(output)[2] > 0) yield Buffer.from(bytes(output, described(output)[2]));
      }
    }
  }

  end(): void {
    if (this.isInFrame) throw new ZstdError(`${DAMAGED} (it ends too soon). Copy or download it again`);
  }

  free(): void {
    this.decoder.ZSTD_freeDCtx(this.context);
    this.decoder.free(this.space);
  }
}

/** A file starts with a frame of data, or with one to skip, as pzstd writes. */
export function isZstd(head: Buffer): boolean {
  return /^(28b52ffd|5.2a4d18)$/.test(head.toString("hex", 0, 4));
}

export async function* unpackZstd(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const stream = new ZstdStream(await loadDecoder());
  try {
    for await (const chunk of chunks) yield* stream.push(chunk);
    stream.end();
  } finally {
    stream.free();
  }
}

/** For the pages of Parquet files, whose reader cannot wait. */
export async function zstdCodec(): Promise<(packed: Uint8Array) => Uint8Array> {
  const decoder = await loadDecoder();
  return (packed) => {
    const stream = new ZstdStream(decoder);
    try {
      // A copy, since readers lay typed arrays over it, and a small Buffer lies anywhere in a shared pool.
      const bytes = new Uint8Array(Buffer.concat([...stream.push(packed)]));
      stream.end();
      return bytes;
    } finally {
      stream.free();
    }
  };
}
