const [DASH, ZERO] = Buffer.from("-0");
const [DATE_BYTES, SECOND_BYTES, MICROS_BYTES] = [10, 19, 26];
const MONTH_DAYS = [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
const FIRST_GREGORIAN_DAY = Date.UTC(1583, 0) / 86_400_000;
const [HOUR, LAST_SECOND] = [3600, 86_399];

/** So far below zero that no sum with other digits makes up for it. */
const NOT_DIGITS = -100_000;

function twoDigits(bytes: Buffer, at: number): number {
  const tens = bytes[at] - ZERO;
  const ones = bytes[at + 1] - ZERO;
  return tens >= 0 && tens <= 9 && ones >= 0 && ones <= 9 ? 10 * tens + ones : NOT_DIGITS;
}

/** The date or time that was last read. One object serves every row. */
export class Moment {
  /** Since 1970. */
  day = 0;
  second = 0;
  micros = 0;
  private isFiner = false;

  /** False unless it is a real day of the years 1 to 9999, with or without a time. */
  read(bytes: Buffer, from: number, end: number): boolean {
    const length = end - from;
    if ((length !== DATE_BYTES && length < SECOND_BYTES) || bytes[from + 4] !== DASH) return false;
    const year = 100 * twoDigits(bytes, from) + twoDigits(bytes, from + 2);
    const month = twoDigits(bytes, from + 5);
    const day = twoDigits(bytes, from + 8);
    if (year < 1 || month < 1 || month > 12 || day < 1) return false;
    const hasLeapDay = month === 2 && year % 4 === 0 && (year % 100 !== 0 || year % 400 === 0);
    if (day > MONTH_DAYS[month] + (hasLeapDay ? 1 : 0)) return false;
    // Years are counted from March, so that a leap day comes last.
    const years = month > 2 ? year : year - 1;
    const leapDays = (years >> 2) - ((years / 100) | 0) + ((years / 400) | 0);
    this.day = 365 * years + leapDays + (((153 * ((month + 9) % 12) + 2) / 5) | 0) + day - 719_469;
    this.second = this.micros = 0;
    this.isFiner = false;
    return length === DATE_BYTES || this.readTime(bytes, from, end);
  }

  /** Whether an engine may read another time than this. `typedRows` has the same rules. */
  isDoubtful(skipsHours: boolean): boolean {
    const { day, second } = this;
    return (
      day < FIRST_GREGORIAN_DAY ||
      this.isFiner ||
      (day === -1 && second === LAST_SECOND && this.micros > 0) ||
      (skipsHours && (second < 4 * HOUR || second >= 22 * HOUR))
    );
  }

  private readTime(bytes: Buffer, from: number, end: number): boolean {
    const hour = twoDigits(bytes, from + 11);
    const minute = twoDigits(bytes, from + 14);
    const second = twoDigits(bytes, from + 17);
    if (hour < 0 || hour > 23 || minute < 0 || minute > 59 || second < 0 || second > 59) return false;
    this.second = HOUR * hour + 60 * minute + second;
    for (let at = from + SECOND_BYTES + 1; at < end || at < from + MICROS_BYTES; at++) {
      const digit = at < end ? bytes[at] - ZERO : 0;
      if (digit < 0 || digit > 9) return false;
      if (at < from + MICROS_BYTES) this.micros = 10 * this.micros + digit;
      else if (digit > 0) this.isFiner = true;
    }
    return true;
  }
}
