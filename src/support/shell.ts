/** Text that needs no quotes, in a shell or in a directive of sbatch. */
export const PLAIN_WORD = /^[\w%+,./:@-]+$/;

/** For POSIX shells. */
export function shellWord(text: string): string {
  return PLAIN_WORD.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** After a command's name, a word with `=` needs no quotes either. */
export function commandOf(words: readonly string[]): string {
  return words.map((word) => (PLAIN_WORD.test(word.replace(/(?<=.)=/g, "")) ? word : shellWord(word))).join(" ");
}
