/** Text as MySQL compares it, as far as that is certain without its tables. */

/** These ignore case, and put the ASCII signs below `0` first, then digits, and then A to Z. */
const ALPHABETIC = /^((utf8(mb[34])?|ascii)_(general|unicode|unicode_520|0900_ai|uca1400_ai)|latin1_swedish)_ci$/;
const PADS = /^(?!.*_(0900|nopad)_)./;

/** Texts that give the same are equal. Others may be equal too. */
export function folded(text: string, collation = ""): string {
  if (PADS.test(collation)) text = text.replace(/ +$/, "");
  if (!ALPHABETIC.test(collation)) return text;
  if (collation.startsWith("utf8")) {
    text = text.replace(/[À-ÿ]/g, (letter) => letter.normalize("NFD")[0]);
  }
  return text.replace(/[a-z]+/g, (letters) => letters.toUpperCase());
}

/** NaN where only the server could say. */
export function compareText(first: string, second: string, collation = ""): number {
  const width = PADS.test(collation) ? Math.max(first.length, second.length) : 0;
  const [one, other] = [first, second].map((text) => folded(text, collation).padEnd(width));
  if (one === other) return 0;
  if (/^utf8\w*_bin$/.test(collation)) return Buffer.compare(Buffer.from(one), Buffer.from(other));
  let at = 0;
  while (one[at] === other[at]) at++;
  const differing = [one[at] ?? "", other[at] ?? ""].sort().join("");
  const certain = ALPHABETIC.test(collation) ? /^([ -~]|[ -9A-Z][\dA-Z])$/ : /^ ?\d+$/;
  return certain.test(differing) ? (one < other ? -1 : 1) : NaN;
}
