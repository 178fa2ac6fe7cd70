/** Numbers and names, as people read them. */

const UNSEEN = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

function short(value: number): string {
  return String(Number(value.toFixed(value < 10 ? 1 : 0)));
}

export function bytes(size: number): string {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), units.length - 1);

  return `${short(size / 1024 ** power)} ${units[power]}`;
}

export function duration(ms: number): string {
  const units = { d: 86_400_000, h: 3_600_000, min: 60_000, s: 1000 };
  const [unit, size] = Object.entries(units).find(([, size]) => ms >= size) ?? ["ms", 1];

  return `${short(ms / size)} ${unit}`;
}

export function relative(time: string): string {
  const ahead = Date.parse(time) - Date.now();
  const span = duration(Math.abs(ahead)).replace(/\.\d (s|min)/, " $1");

  if (Math.abs(ahead) < 5000) return "just now";
  return ahead > 0 ? `in ${span}` : `${span} ago`;
}

export function count(number: number, noun: string, plural = `${noun}s`): string {
  return `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;
}

export function cores(millis: number): string {
  return count(millis / 1000, "core");
}

export function percent(part: number): string {
  return `${short(part * 100)}%`;
}

/** A name or a code of the API's, such as out_of_memory. */
export function words(name: string): string {
  return name.replaceAll("_", " ");
}

/** Spells out what could hide or reorder text, such as a right-to-left override, less `kept`. */
export function visible(text: string, kept = ""): string {
  return text.replace(UNSEEN, (character) =>
    kept.includes(character) ? character : `\\u{${character.codePointAt(0)!.toString(16)}}`,
  );
}

/** Quoted as for a shell, so that it shows where each argument ends. */
export function commandLine(argv: string[]): string {
  const quoted = (word: string) =>
    /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

  return visible(argv.map(quoted).join(" "), "\n\t");
}

/** Text if it is that, and otherwise nothing. It may end in the middle of a character. */
export function asText(content: Uint8Array): string | undefined {
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(content, { stream: true });

    return text.includes("\0") ? undefined : text;
  } catch {
    return undefined;
  }
}

function phrase(value: unknown): string {
  if (typeof value !== "object" || value === null) return value === true ? "yes" : String(value);
  if (Array.isArray(value)) return value.map(phrase).join(" ");
  const parts = Object.entries(value).map(([name, part]) => [words(name), part && phrase(part)]);

  return parts
    .filter(([, part]) => part)
    .map((pair) => pair.join(": "))
    .join(", ");
}

/** Each field of a reply that has a value, whatever a later release may add. */
export function fieldsOf(reply: object): Record<string, string | string[]> {
  const given = Object.entries(reply).filter(([, value]) => value);

  return Object.fromEntries(
    given.map(([name, value]: [string, unknown]) => [
      words(name.charAt(0).toUpperCase() + name.slice(1)),
      Array.isArray(value) ? value.map(phrase) : visible(phrase(value)),
    ]),
  );
}
