// Prompts form a tree: a prefix that several share runs once. The tree is laid flat, depth first, one row per token,
// so that linear layers see no padding.
import type { Span } from "../backend/backend.js";
import { groupBy, range, sum } from "../support/lists.js";

type TokenIds = ArrayLike<number>;

/** By row. A row's parent is the row of the token before it, or -1. */
export interface Rows {
  tokens: Int32Array;
  positions: Int32Array;
  parents: Int32Array;
}

export interface PackedText extends Rows {
  /** The sequences in this chunk: each one's index in the caller's list, and the row of its last token. */
  sequences: { index: number; lastRow: number }[];
}

function sharedLength(left: TokenIds, right: TokenIds): number {
  const limit = Math.min(left.length, right.length);
  let length = 0;
  while (length < limit && left[length] === right[length]) length++;
  return length;
}

export class PromptTree {
  /** Rows in all, if the tree is not cut into chunks. */
  readonly rowCount: number;
  readonly longest: number;
  /** How many rows each row attends to, in all. */
  readonly pairCount: number;
  /** In dictionary order each sequence shares most with the one before it. */
  private readonly order: number[];
  private readonly shared: number[];

  /** No sequence may be empty. */
  constructor(readonly sequences: readonly TokenIds[]) {
    this.order = range(sequences.length).sort((a, b) => {
      const length = sharedLength(sequences[a], sequences[b]);
      return (sequences[a][length] ?? -1) - (sequences[b][length] ?? -1);
    });
    this.shared = this.order.map((index, rank) =>
      rank === 0 ? 0 : sharedLength(sequences[this.order[rank - 1]], sequences[index]),
    );
    this.rowCount = sum(sequences.map((ids) => ids.length)) - sum(this.shared);
    this.pairCount = sum(this.order.map((index, rank) => sequences[index].length ** 2 - this.shared[rank] ** 2)) / 2;
    this.longest = sequences.reduce((longest, ids) => Math.max(longest, ids.length), 0);
  }

  /** The sequences of up to `length` tokens, and the longer ones. `indices` are their places in this tree. */
  splitAt(length: number): { tree: PromptTree; indices: number[] }[] {
    const groups = [
      ...groupBy(range(this.sequences.length), (index) => this.sequences[index].length > length).values(),
    ];
    return groups.map((indices) => ({
      tree: groups.length === 1 ? this : new PromptTree(indices.map((index) => this.sequences[index])),
      indices,
    }));
  }

  /** Chunks of about equal size. None has more than `maxRows` rows, unless it is a single sequence. */
  *chunks(maxRows: number): Generator<PackedText> {
    const count = Math.ceil(this.rowCount / maxRows);
    for (let first = 0, made = 1; first < this.order.length; made++) {
      // Each chunk runs its prefix again. The last takes up that excess if it can, since a sliver would cost a whole pass.
      const evenRows = made < count ? this.rowCount / count : maxRows;
      let rows = this.sequences[this.order[first]].length;
      let end = first + 1;
      for (; end < this.order.length; end++) {
        const added = this.sequences[this.order[end]].length - this.shared[end];
        if (added > 0 && (rows >= evenRows || rows + added > maxRows)) break;
        rows += added;
      }
      yield this.pack(first, end, rows);
      first = end;
    }
  }

  private pack(first: number, end: number, rowCount: number): PackedText {
    const [tokens, positions, parents] = range(3).map(() => new Int32Array(rowCount));
    const sequences: PackedText["sequences"] = [];
    const rowAtPosition = new Int32Array(this.longest);
    let row = 0;
    for (let rank = first; rank < end; rank++) {
      const ids = this.sequences[this.order[rank]];
      for (let position = rank === first ? 0 : this.shared[rank]; position < ids.length; position++, row++) {
        tokens[row] = ids[position];
        positions[row] = position;
        parents[row] = position === 0 ? -1 : rowAtPosition[position - 1];
        rowAtPosition[position] = row;
      }
      sequences.push({ index: this.order[rank], lastRow: rowAtPosition[ids.length - 1] });
    }
    return { tokens, positions, parents, sequences };
  }
}

/** The rows of a sequence's last `count` tokens, in order. Default: all of them. */
export function sequenceRows(text: PackedText, lastRow: number, count = text.positions[lastRow] + 1): Int32Array {
  const rows = new Int32Array(count);
  for (let index = count - 1, row = lastRow; index >= 0; index--, row = text.parents[row]) rows[index] = row;
  return rows;
}

/** Sequences one after another, sharing nothing, and spans of whole ones that have up to `mostRows` if they can. */
export function packApart(sequences: readonly Int32Array[], mostRows: number): { text: PackedText; spans: Span[] } {
  const rowCount = sum(sequences.map((ids) => ids.length));
  const [tokens, positions, parents] = range(3).map(() => new Int32Array(rowCount));
  const text: PackedText = { tokens, positions, parents, sequences: [] };
  const spans: Span[] = [];
  let row = 0;
  for (const [index, ids] of sequences.entries()) {
    const span = spans.at(-1);
    if (span && row + ids.length - span.start <= mostRows) span.end += ids.length;
    else spans.push({ start: row, end: row + ids.length });
    tokens.set(ids, row);
    for (let position = 0; position < ids.length; position++, row++) {
      positions[row] = position;
      parents[row] = position === 0 ? -1 : row - 1;
    }
    text.sequences.push({ index, lastRow: row - 1 });
  }
  return { text, spans };
}
