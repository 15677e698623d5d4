function normalized(text: string): string {
  // The symbols are the rest of Python's `string.punctuation`.
  return text
    .normalize("NFC")
    .toLowerCase()
    .replace(/[\p{P}$+<=>^`|~]/gu, "")
    .replace(/\s+/g, " ")
    .trim();
}

/** Whether the text equals an accepted answer, ignoring case, punctuation and spacing. Accents count. */
export function matchesAnswer(generated: string, answers: string[]): boolean {
  const text = normalized(generated);
  // An answer that is all punctuation must not be matched by silence.
  if (text === "") return generated.trim() !== "" && answers.some((answer) => answer.trim() === generated.trim());
  return answers.some((answer) => normalized(answer) === text);
}
