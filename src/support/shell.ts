/** Text that needs no quotes, in a shell or in a directive of sbatch. */
export const PLAIN_WORD = /^[\w%+,./:@-]+$/;

/** For POSIX shells. */
export function shellWord(text: string): string {
  return PLAIN_WORD.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}
